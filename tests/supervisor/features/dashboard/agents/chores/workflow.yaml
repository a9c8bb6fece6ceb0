steps:
  - {id: note, set: {word: "{{ input.word }}"}}
  - {id: count, set: {letters: "{{ input.word | length }}"}}
  - {id: load, read: "{{ input.word }}.txt", retries: 1}
