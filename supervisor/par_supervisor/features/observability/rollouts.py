"""The metrics that compare a canary, or a guarded upgrade, with the version before it."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from par_supervisor.agents.agent import ManagedAgent


def rollout_metrics(agents: list[ManagedAgent]) -> Iterator[Metric]:
    labels = ["agent", "version", "side"]
    share = GaugeMetricFamily("par_canary_percent", "Its share of the calls.", labels=["agent"])
    calls = CounterMetricFamily("par_rollout_calls", "Finished calls.", labels=labels)
    errors = CounterMetricFamily("par_rollout_errors", "With a status from 500 up.", labels=labels)
    seconds = CounterMetricFamily("par_rollout_seconds", "That the calls took.", labels=labels)
    for agent in agents:
        if not ((comparison := agent.watch.comparison) and comparison.active):
            continue
        if agent.canary:
            share.add_metric([agent.name], comparison.rollout.percent)
        for series, score in (
            ([agent.name, comparison.old_version, "old"], comparison.old),
            ([agent.name, comparison.new_version, "new"], comparison.new),
        ):
            calls.add_metric(series, score.calls)
            errors.add_metric(series, score.errors)
            seconds.add_metric(series, score.seconds)
    yield from (share, calls, errors, seconds)
