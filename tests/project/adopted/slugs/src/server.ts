import express from "express";

const app = express();
app.use(express.json());

app.post("/slug", (request, response) => {
  const title: string = request.body.title;
  response.json({ slug: title.toLowerCase().split(/\W+/).filter(Boolean).join("-") });
});

app.listen(3000);
