"""A Perfetto file, decoded by Perfetto's own definitions, and paired as its importer does."""

from collections import defaultdict
from dataclasses import dataclass, field

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import (
    CounterDescriptor,
    Trace,
    TracePacket,
    TrackEvent,
)


@dataclass
class Slice:
    name: str
    category: str
    track: tuple[str, str]
    start_ns: int
    args: dict
    flows: list
    around: list = field(default_factory=list)
    end_ns: int | None = None


def read(path):
    """The slices in order of time, and the (pid, tid) of each thread."""
    trace = Trace.FromString(path.read_bytes())
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == path.stat().st_size
    names, processes, tracks, threads, events = None, {}, {}, [], []
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            if track.HasField("parent_uuid"):
                tracks[track.uuid] = (tracks[track.parent_uuid], track.name)
            elif track.HasField("process"):
                tracks[track.uuid] = track.process.process_name
                processes[track.process.pid] = track.process.process_name
            else:
                tracks[track.uuid] = (processes[track.thread.pid], track.thread.thread_name)
                threads.append((track.thread.pid, track.thread.tid))
            continue
        if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
            names = defaultdict(dict)
        for kind, entries in packet.interned_data.ListFields():
            for entry in entries:
                assert entry.iid not in names[kind.name]
                names[kind.name][entry.iid] = getattr(entry, "name", None) or entry.str.decode()
        event, begun = packet.track_event, None
        if event.type == TrackEvent.TYPE_COUNTER:
            continue
        if event.type != TrackEvent.TYPE_SLICE_END:
            args = {}
            for item in event.debug_annotations:
                value = getattr(item, kind := item.WhichOneof("value"))
                if kind == "string_value_iid":
                    value = names["debug_annotation_string_values"][value]
                args[names["debug_annotation_names"][item.name_iid]] = value
            name = names["event_names"][event.name_iid]
            category = names["event_categories"][event.category_iids[0]]
            track = tracks[event.track_uuid]
            begun = Slice(name, category, track, packet.timestamp, args, list(event.flow_ids))
            if event.type == TrackEvent.TYPE_INSTANT:
                begun.end_ns = begun.start_ns
        events.append((packet.timestamp, event.track_uuid, begun))

    slices, stacks = [], defaultdict(list)
    for time_ns, track, begun in sorted(events, key=lambda event: event[0]):
        if begun is None:
            stacks[track].pop().end_ns = time_ns
        else:
            begun.around = list(stacks[track])
            stacks[track] += [begun] * (begun.end_ns is None)
            slices.append(begun)
    return slices, threads


def read_counters(path):
    """The (time, value) pairs of each counter of bytes, by its name."""
    names, counters = {}, defaultdict(list)
    for packet in Trace.FromString(path.read_bytes()).packet:
        track, event = packet.track_descriptor, packet.track_event
        if track.counter.unit == CounterDescriptor.UNIT_SIZE_BYTES:
            names[track.uuid] = track.name
        if event.type == TrackEvent.TYPE_COUNTER:
            counters[names[event.track_uuid]].append((packet.timestamp, event.counter_value))
    return counters


def calls_of(slices):
    return sorted((s for s in slices if s.category == "call"), key=lambda s: s.args["index"])
