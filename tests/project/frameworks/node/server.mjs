import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [openai, anthropic, model] = [new OpenAI(), new Anthropic(), process.env.MODEL_NAME];

async function ask(question) {
  const messages = [{ role: "user", content: question }];
  await anthropic.messages.stream({ model, messages, max_tokens: 1024 }).finalText();
  let answer = "";
  for await (const chunk of await openai.chat.completions.create({ model, messages, stream: true })) {
    answer += chunk.choices[0].delta.content ?? "";
  }
  return { answer };
}

createServer(async (request, response) => {
  response.setHeader("content-type", "application/json");
  try {
    response.end(JSON.stringify(await ask((await json(request)).question)));
  } catch (error) {
    response.statusCode = 500;
    response.end(JSON.stringify({ error: { code: "failed", message: error.message } }));
  }
}).listen(process.env.PORT, "127.0.0.1");
