"""The chart of overhead.py. It needs matplotlib."""

OURS, FLOOR, OTHERS = "#c2410c", "#a8a29e", "#475569"


def plot_added_time(added, path):
    """`added` gives each workload's microseconds per op, by peer."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    (panels,) = figure.subplots(1, len(added), sharex=True, sharey=True, squeeze=False)
    first = next(iter(added.values()))
    peers = sorted(first.keys() - {"bare"}, key=first.get, reverse=True)
    colours = [OURS if "torchtap" in p else FLOOR if p == "floor" else OTHERS for p in peers]
    for panel, (workload, times) in zip(panels, added.items(), strict=True):
        bars = panel.barh(peers, [times[peer] for peer in peers], color=colours)
        panel.bar_label(bars, fmt="%.1f", padding=3)
        panel.set_title(workload, loc="left")
        panel.margins(x=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("µs added to each operator call", fontsize="medium")
    figure.savefig(path, dpi=100)
