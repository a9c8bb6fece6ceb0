name: chat
version: 1.0.0
description: Holds conversations, and recalls what each user said before.
exports:
  - name: chat
    handler: par_chat.main:chat
  - name: chat_stream
    handler: par_chat.main:chat_stream
  - name: forget
    handler: par_chat.main:forget
chat: chat_stream
calls: [memory]  # for embeddings; without it, chat recalls by keywords
model: gateway
resources: {memory: 256MB}
settings:
  persona: You are a helpful assistant. Answer plainly, and say so when you don't know.
  temperature: 0.7
  max_tokens: 2048
  recent_exchanges: 10
  history_characters: 24000
  kept_exchanges: 10000
  embedder: memory
  embedding_wait: 5
