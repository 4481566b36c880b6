"""The tables of docs/performance.md, each as its heading and its rows."""

_SIDES = {"runcap": "runcap", "baseline": "Baseline", "floor": "Floor", "first_sight": "runcap, first sight"}
_STARTS = {
    "known_run": "runcap, known run",
    "first_sight": "runcap, first sight",
    "baseline_with_bytecode": "Baseline, with bytecode",
    "baseline_as_built": "Baseline, as `sam build` ships it",
}
_WAYS = {
    "n8n_timeout": "n8n's own timeout",
    "api_stop": "A bare stop through n8n's API",
    "time_limit_without_gate": "runcap's time limit, without the gate",
    "time_limit_with_gate": "runcap's time limit, with the gate",
    "cost_limit_with_gate": "runcap's cost limit, with the gate",
}
_SERVICES = ("Lambda", "DynamoDB", "Storage", "API Gateway", "SQS", "Egress", "CloudWatch", "Secrets Manager")
_LOG_COLUMNS = ("CPU ms (range)", "With the runtime", "Peak MB", "DynamoDB calls", "Write units")


def _log_cells(log):
    cpu = "{:.2f} ({:.2f}-{:.2f})".format(log["cpu_ms"], *log["cpu_ms_range"])
    counts = (f"{log[name]:.1f}" for name in ("calls", "write_units"))
    return cpu, f"{log['cpu_ms_with_runtime']:.2f}", f"{log['peak_mb']:.0f}", *counts


def _dollars(amounts, names):
    """With their total."""
    return [f"${amount:.2f}" for amount in (*(amounts.get(n, 0) for n in names), sum(amounts.values()))]


def warm(figures):
    yield "Body", "Handler", *_LOG_COLUMNS
    for size, sides in figures["warm"].items():
        for side, label in _SIDES.items():
            yield size, label, *_log_cells(sides[side])


def long_run(figures):
    yield "Step", *_LOG_COLUMNS
    for log in figures["long_run"].values():
        yield f"{log['step']:,}", *_log_cells(log)


def cold(figures):
    yield "Start", "Millions of instructions"
    for name, label in _STARTS.items():
        yield label, f"{figures['cold'][name]:,.0f}"


def gate(figures):
    yield "Request", "Gate, CPU ms", "Of which the runtime", "DynamoDB calls", "LiteLLM, CPU ms"
    for size, each in figures["gate"].items():
        yield (
            size,
            *(f"{each[n]:.1f}" for n in ("cpu_ms", "runtime_cpu_ms", "dynamodb_calls", "litellm_cpu_ms")),
        )


def added_ms(sides, side):
    return sides[side]["median_ms"] - sides["direct"]["median_ms"]


def local(figures):
    yield "Request", "Through", "Calls a second", "Added latency, ms", "p99, ms", "CPU ms a call"
    for size, sides in figures["local"]["sizes"].items():
        for side, label in (("runcap", "runcap"), ("litellm", "LiteLLM")):
            each = sides[side]
            numbers = added_ms(sides, side), each["p99_ms"], each["cpu_ms"]
            yield size, label, f"{each['per_second']:.0f}", *(f"{number:.1f}" for number in numbers)


def local_slow(figures):
    slow = figures["local"]["slow"]
    yield "Calls of 10 s at once", "Peak MB", "A log meanwhile, ms"
    yield slow["at_once"], f"{slow['peak_mb']:.0f}", f"{slow['log_median_ms']:.1f}"


def streams(figures):
    measured = figures["streams"]
    yield "Events in the stream", "Its size, MB", "The server's peak memory so far, MB"
    for each in measured["lengths"]:
        yield f"{each['events']:,}", f"{each['stream_mb']:.1f}", f"{each['peak_mb']:.0f}"


def budgets(figures):
    measured = figures["budgets"]
    yield "Budgets", "End users so far", "A call, ms"
    yield 1, "A few", f"{measured['one_ms']:.2f}"
    yield measured["budgets"], f"{measured['end_users']:,}", f"{measured['many_ms']:.2f}"


def local_growth(figures):
    growth = figures["local_growth"]
    yield "Runs so far", "Memory, MB", "A call, ms", "CPU ms a run", "Disk, MB", "A restart"
    for each in growth["sizes"]:
        restart = f"{growth['restart_seconds']:.1f} s" if each is growth["sizes"][-1] else ""
        times = (f"{each[name]:.1f}" for name in ("median_ms", "cpu_ms_a_run"))
        yield f"{each['runs']:,}", f"{each['memory_mb']:.0f}", *times, f"{each['disk_mb']:.0f}", restart


def deadline(figures):
    yield "Stopped by", "Runs", "Median", "p99", "Slowest"
    for name, label in (("runcap", "Its timer"), ("sweep_alone", "The minute sweep alone")):
        each = figures["deadline"][name]
        yield label, each["runs"], *(f"{each[f'p{p}_seconds']:.2f} s" for p in (50, 99, 100))


def overspend(figures):
    yield "Stopped by", f"Paid calls, of {figures['overspend']['items']}", "Started after the limit"
    for way, each in figures["overspend"]["ways"].items():
        yield _WAYS[way], each["paid_calls"], each["after_limit"]


def sweep(figures):
    ours, baseline = figures["sweep"]["runcap"], figures["sweep"]["baseline"]
    yield "Method", "Seconds", "Calls to n8n", "DynamoDB calls", "Read units", "Peak MB"
    counts = (f"{ours[name]:,.0f}" for name in ("n8n_calls", "calls", "read_units", "peak_mb"))
    yield "The sweep", f"{ours['seconds']:.1f}", *counts
    yield "Reading each run", f"{baseline['seconds']:.1f}", f"{baseline['n8n_calls']:,}", "", "", ""


def at_rest(figures):
    month = figures["cost"]["month_at_rest"]
    services = [service for service in _SERVICES if service in month]
    return [(*services, "A month"), _dollars(month, services)]


def per_million(figures):
    yield "Steps", "Steps a run", "Runs at once", "A million", *_SERVICES
    rows = [
        (
            "Gate calls of 10 s" if each["at_gate"] else "Logs",
            f"{each['steps']:,}",
            each["runs"],
            each["services"],
        )
        for each in figures["cost"]["per_million"]
    ]
    baselines = figures["cost"]["baseline_per_million"]
    for *load, services in (
        *rows,
        *((f"Baseline, {size} logs", "", "", each) for size, each in baselines.items()),
    ):
        *parts, total = _dollars(services, _SERVICES)
        yield *load, f"**{total}**", *parts


def gate_memory(figures):
    yield "Call", "Peak MB"
    yield from ((name, f"{peak:.0f}") for name, peak in figures["gate_memory"].items())


def whole_run(figures):
    parts = ("cpu_ms", "gate_ms", "roll_up_ms", "timers_ms")
    yield "With", "Code", "CPU ms", "In the gate", "In the roll-up", "In timers", "DynamoDB, a million runs"
    for budgets, sides in figures["whole_run"].items():
        for side, label in (("runcap", "This"), ("released", "Last release")):
            each = sides[side]
            yield (
                budgets,
                label,
                *(f"{each[part]:.1f}" for part in parts),
                f"${each['dynamodb_a_million']:.2f}",
            )


def _small_and_large(requests, label):
    yield "Request", "DynamoDB calls", "Items read", "Function's CPU ms", "Wall ms"
    for name, sizes in requests.items():
        cells = ("{:.0f} / {:.0f}".format(sizes["small"][n], sizes["large"][n]) for n in sizes["small"])
        yield label.format(name), *cells


def pages(figures):
    return _small_and_large(figures["pages"]["requests"], "`{}`")


def start_up(figures):
    yield "`runcap --help`, ms", "Python alone, ms"
    yield (f"{figures['pages'][name]:.0f}" for name in ("help_ms", "bare_python_ms"))


def actions(figures):
    return _small_and_large(figures["actions"]["requests"], "{}")


def connect(figures):
    sizes = figures["connect"]
    yield "Workflows", "Credentials", *(f"`{command}`" for command in sizes[0]["seconds"])
    for each in sizes:
        yield each["workflows"], each["credentials"], *(f"{time:.1f} s" for time in each["seconds"].values())


def first_chunk(figures):
    yield "Added to the first chunk, ms", "p99"
    yield (f"{figures['streams'][name]:.1f}" for name in ("added_ms", "added_p99_ms"))


def conditions(results):
    yield "Benchmark", "Date", "Machine", "Python", "Load average", "Seconds"
    for name, result in results.items():
        each = result["conditions"]
        numbers = f"{each['load_average']:.1f}", f"{each['seconds']:.0f}"
        yield f"`{name}`", each["date"], each["machine"], each["python"], *numbers


def soak(results):
    yield "On", "Seconds", "Runs", "Steps", "In the longest run", "Most growth once warm", "Faults"
    for each in results:
        counts = each["seconds"], sum(each["runs"].values()), each["steps"], each["steps_in_longest_run"]
        growth = max(process["growth"] for process in each["resident_mb"].values())
        yield each["on"], *(f"{n:,}" for n in counts), f"{growth:+.1f} MB", " ".join(each["faults"]) or "none"
