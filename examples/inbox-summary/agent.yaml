name: inbox-summary
version: 1.0.0
description: Sends one summary of the mail that is new.
workflow: workflow.yaml
model: gateway
mode: scheduled
schedules: [{cron: "0 8 * * *", timezone: UTC, export: run, input: {to: me@example.com}}]
resume: auto
budget: {tokens_per_run: 100000}
