import OpenAI from "openai";

const [baseURL, apiKey] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey });
const { completions } = client.chat;
const saying = (content, model = "talker") => ({ model, messages: [{ role: "user", content }] });
const failure = (error) => [error.constructor.name, error.code];
const streamed = (request) =>
  completions.stream({ ...request, stream_options: { include_usage: true } }).finalChatCompletion();
const brief = (reply) => [reply.choices[0].message.content, reply.usage.total_tokens];

console.log(
  JSON.stringify({
    models: (await client.models.list()).data.map((model) => model.id),
    whole: brief(await completions.create(saying("hi"))),
    streamed: brief(await streamed(saying("hi"))),
    unknown: await completions.create(saying("hi", "absent")).catch(failure),
    broken: await streamed(saying("break")).catch(failure),
  }),
);
