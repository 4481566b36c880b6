"""Each target, the figure that it is judged by, and whether it is met."""

from benchmarks.tables import added_ms


def _row(what, target, figure, met):
    return what, target, figure, "yes" if met else "**no**"


def _less(what, factor, ours, theirs, unit="ms"):
    digits = 2 if unit == "ms" else 0
    figure = f"{theirs / ours:.2f}x less ({ours:,.{digits}f} against {theirs:,.{digits}f} {unit})"
    return _row(what, f"{factor}x less", figure, theirs / ours >= factor)


def _logs(warm, cold):
    for size, sides in warm.items():
        yield _less(f"Warm `/logs` CPU, {size}", 4, sides["runcap"]["cpu_ms"], sides["baseline"]["cpu_ms"])
    ours, unit = cold["known_run"], "M instructions"
    yield _less("Cold start, against the baseline as built", 4, ours, cold["baseline_as_built"], unit)
    yield _less("Cold start, against it with bytecode", 1.25, ours, cold["baseline_with_bytecode"], unit)
    peaks = [(sides["runcap"]["peak_mb"], sides["baseline"]["peak_mb"]) for sides in warm.values()]
    figure = ", ".join(f"{ours:.0f} against {theirs:.0f}" for ours, theirs in peaks)
    yield _row(
        "Peak memory, at each size", "below the baseline", f"{figure} MB", all(a < b for a, b in peaks)
    )


def _long_run(early, late):
    # Rounded, since the periodic reads add a call to about one log in a hundred.
    for log, most in ((early, 2), (late, 4)):
        what = f"DynamoDB calls for a log at step {log['step']:,}"
        yield _row(what, f"at most {most}", f"{log['calls']:.2f}", round(log["calls"], 1) <= most)
    ratio = late["cpu_ms"] / early["cpu_ms"]
    yield _row(f"Its CPU, against step {early['step']}", "at most 2x", f"{ratio:.2f}x", ratio <= 2)


def _local(local, growth):
    for size, sides in local["sizes"].items():
        ratio = sides["runcap"]["per_second"] / sides["litellm"]["per_second"]
        yield _row(
            f"`runcap local` against LiteLLM, calls a second, {size}",
            "3x, aiming for 4x",
            f"{ratio:.2f}x",
            ratio >= 3,
        )
        yield _less(f"Its added latency, {size}", 3, added_ms(sides, "runcap"), added_ms(sides, "litellm"))
    slow = local["slow"]
    yield _row(
        f"Its memory with {slow['at_once']} slow calls",
        "under 250 MB",
        f"{slow['peak_mb']:.0f} MB",
        slow["peak_mb"] < 250,
    )
    first, last = growth["sizes"][0], growth["sizes"][-1]
    for what, name in (("memory", "memory_mb"), ("time for a call", "median_ms")):
        ratio = last[name] / first[name]
        yield _row(
            f"Its {what} at {last['runs']:,} runs, against {first['runs']:,}",
            "at most 1.2x",
            f"{ratio:.2f}x",
            ratio <= 1.2,
        )


def _streams_and_budgets(streams, budgets):
    figure = f"{streams['added_ms']:.1f} ms, p99 {streams['added_p99_ms']:.1f} ms"
    yield _row("What its gate adds to a stream's first chunk", "under 5 ms", figure, streams["added_ms"] < 5)
    ratio = budgets["many_ms"] / budgets["one_ms"]
    yield _row(
        "Its time for a call with 200 budgets, against one", "at most 1.2x", f"{ratio:.2f}x", ratio <= 1.2
    )


def _stopping(deadline, overspend, sweep):
    p99 = deadline["runcap"]["p99_seconds"]
    yield _row("Deadline to n8n receiving the stop, p99", "1 s", f"{p99:.2f} s", p99 <= 1)
    late = sum(each["after_limit"] for way, each in overspend["ways"].items() if way.endswith("with_gate"))
    yield _row("Paid calls started through the gate after the limit", "none", late, late == 0)
    seconds, calls = sweep["runcap"]["seconds"], sweep["runcap"]["n8n_calls"]
    what, figure = f"One sweep of {sweep['live_runs']:,} live runs", f"{seconds:.1f} s, {calls} calls"
    yield _row(what, "20 s, under 500 calls to n8n", figure, seconds <= 20 and calls < 500)


def _cost(cost):
    lengths = {load["steps"]: load["dynamodb"]["logs"] for load in cost["per_million"]}
    for size, baseline in cost["baseline_per_million"].items():
        shares = {steps: ours / baseline["DynamoDB"] for steps, ours in lengths.items()}
        figure = ", ".join(f"{share:.0%} at {steps:,}" for steps, share in shares.items())
        what = f"DynamoDB cost of `/logs` at {size}, by steps in a run"
        yield _row(what, "half the baseline's", figure, max(shares.values()) <= 0.5)
    month = sum(cost["month_at_rest"].values())
    yield _row("A month at rest", "under $2", f"${month:.2f}", month < 2)


def _pages(pages):
    requests = pages["requests"].values()
    same = sum(all(each["small"][n] == each["large"][n] for n in ("calls", "items")) for each in requests)
    what = "Pages and commands that read no more at {1:,} runs than at {0:,}".format(*pages["runs"])
    yield _row(what, "all", f"{same} of {len(requests)}", same == len(requests))
    yield _row("`runcap --help`", "200 ms", f"{pages['help_ms']:.0f} ms", pages["help_ms"] <= 200)


def rows(figures):
    yield "What", "Target", "Measured", "Met"
    yield from _logs(figures["warm"], figures["cold"])
    yield from _long_run(**figures["long_run"])
    for size, gate in figures["gate"].items():
        yield _less(f"Gate CPU against LiteLLM, {size}", 4, gate["cpu_ms"], gate["litellm_cpu_ms"])
    yield from _local(figures["local"], figures["local_growth"])
    yield from _streams_and_budgets(figures["streams"], figures["budgets"])
    yield from _stopping(figures["deadline"], figures["overspend"], figures["sweep"])
    yield from _cost(figures["cost"])
    yield from _pages(figures["pages"])
