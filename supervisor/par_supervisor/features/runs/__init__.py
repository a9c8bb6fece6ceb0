"""Whatever is not a direct call: background calls, schedules, cycles and topics."""
