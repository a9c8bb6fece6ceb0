description: Summarise new mail.
objectives: [Send one summary of what is new]
constraints: {max_iterations: 50, timeout: 5m}
steps:
  # The next run's `since` is this run's `until`, so each message is in exactly one summary.
  - id: fetch
    tool: list_mail
    input: {since: "{{ state.last_run }}", until: "{{ run.started }}"}
    retries: 2

  - id: summary
    when: steps.fetch
    instruction: Summarise these messages in a few bullet points, the most urgent first.
    input: "{{ steps.fetch }}"
    retries: 2

  - id: report
    when: steps.fetch
    write: "reports/{{ run.started[:10] }}-{{ run.id }}.md"
    input: |
      # New mail: {{ steps.fetch | length }}

      {{ steps.summary }}

  # No retries: a call that failed may still have sent the mail.
  - id: send
    when: steps.fetch
    tool: send_mail
    input:
      to: "{{ input.to }}"
      subject: "New mail: {{ steps.fetch | length }}"
      body: "{{ steps.summary }}"

  - id: count
    set: {seen: "{{ state.seen | default(0) + steps.fetch | length }}"}
