steps:
  - {id: note, set: {word: "{{ input.word }}"}}
  - {id: count, set: {letters: "{{ input.word | length }}"}}
  - {id: never, when: "false", set: {unused: 1}}
  - {id: load, read: "{{ input.word }}.txt", retries: 1}
