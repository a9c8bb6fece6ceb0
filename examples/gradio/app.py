"""A Gradio app. Nothing in it knows of PAR."""

import gradio as gr


def reverse(text: str) -> str:
    return " ".join(reversed(text.split()))


demo = gr.Interface(reverse, gr.Textbox(label="Text"), gr.Textbox(label="Reversed"))

if __name__ == "__main__":
    demo.launch()
