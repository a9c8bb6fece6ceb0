from flask import Flask, request

app = Flask(__name__)


@app.post("/shout")
def shout():
    return {"text": request.json["text"].upper()}
