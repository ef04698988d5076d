"""The table that is printed."""

STAND_IN = "stand-in"
THREADS = 4
SIDES = {
    "gpu": "GPU",
    "cpu_and_copy": "CPU and a copy",
    "gather_alone": "ceiling: the gather alone",
    "copy_alone": "ceiling: the pinned copy alone",
    "gpu_cold": "cold cache: GPU",
    "cpu_and_copy_cold": "cold cache: CPU and a copy",
}


def host_time_shares(timings):
    """The GPU route's host CPU time over the CPU decoder's."""
    return {
        each["workload"] + " shuffled" * each["shuffle"]: round(_ratio(each, "cpu", "cpu_seconds"), 3)
        for each in timings
    }


def table(report):
    """The stand-in's rates mean nothing, so only the host's times are shown for it."""
    lines = [f"{report['device']}, {THREADS} host threads; {report['versions']}", ""]
    lines += ["{step:<10} {result:<8} {seconds:>6} s  {detail}".format(**step) for step in report["steps"]]
    if report["device"] == STAND_IN:
        columns = list(map(_host_column, report["host_alone"]))
    else:
        columns = list(map(_device_column, report["workloads"]))
    if columns:
        lines += [
            "",
            *(f"{title:<38}" + "".join(f"{each[title]:>12}" for each in columns) for title in columns[0]),
        ]
    return "\n".join(line.rstrip() for line in lines)


def _ratio(timing, baseline, measure):
    return timing["gpu"][measure] / max(timing[baseline][measure], 1e-9)


def _host_column(timing):
    def each_batch(side):
        return f"{timing[side]['cpu_seconds'] / timing['batches'] * 1e3:.2f}"

    return {
        "": timing["workload"],
        "order": "shuffled" if timing["shuffle"] else "stored",
        "records a batch": timing["batch_size"],
        "GPU route, host CPU ms a batch": each_batch("gpu"),
        "CPU decoder, CPU ms a batch": each_batch("cpu"),
        "share": f"{_ratio(timing, 'cpu', 'cpu_seconds'):.2f}",
    }


def _device_column(timing):
    share = _ratio(timing, "cpu_and_copy", "cpu_seconds")
    return {
        "": timing["workload"],
        "route": timing["route"],
        "records a batch": timing["batch_size"],
        **{
            f"{title}, GB/s": f"{timing['bytes'] / timing[side]['seconds'] / 1e9:.2f}"
            for side, title in SIDES.items()
        },
        "times as fast": f"{1 / _ratio(timing, 'cpu_and_copy', 'seconds'):.2f}",
        "share of the host CPU time": f"{share:.2f}",
    }
