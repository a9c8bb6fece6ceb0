description: Notes a word, and reads a file.
steps:
  - {id: note, set: {word: "{{ input.word }}"}}
  - {id: never, when: "false", set: {unused: 1}}
  - {id: load, read: "{{ input.word }}.txt"}
