// A small graph of one call, with the producers of its inputs and the consumers of its results.

const NODE_HEIGHT = 38;
const NODE_PITCH = 44;
const INITIAL_NODES = 6;

function tensorsText(tensors) {
  return [...new Set(tensors.map(({ number }) => `$${number}`))].join(" ");
}

function callNode(call, tensors) {
  const name = shortOp(call.origin.op);
  const title = [call.text, call.origin.moduleText].join("\n");
  return { call, name, title, note: `#${call.index}  ${tensorsText(tensors)}` };
}

function producerNodes(call) {
  const groups = new Map();
  for (const input of call.inputs) {
    const key = input.index ?? `$${input.number}`;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(input);
  }
  return [...groups.values()].map((tensors) => {
    const [{ kind, index, op, type, name: tensorName }] = tensors;
    const producer = call.run.calls.get(index);
    if (producer) return callNode(producer, tensors);
    if (index !== undefined) {
      const title = `Call ${index} is not listed`;
      return { name: shortOp(op), note: `#${index} unlisted`, title };
    }
    if (tensorName) {
      const note = `${tensorsText(tensors)}  ${type}`;
      return { name: tensorName, isPath: true, title: tensorName, note };
    }
    const [name, title] = kind === "outside"
      ? ["from outside", "No recorded call made this tensor. It may be a parameter or input data"]
      : ["much earlier", "The producer is too far back for this page; `torchtap why` finds it"];
    return { name, title, note: `${tensorsText(tensors)}  ${type}` };
  });
}

function consumerNodes(call) {
  const nodes = call.run.consumersOf(call).map((user) =>
    callNode(user, user.inputs.filter(({ index }) => index === call.index)));
  const unlisted = call.run.data.unlisted_uses[call.index];
  return unlisted ? [...nodes, { name: counted(unlisted, "call"), note: "not listed" }] : nodes;
}

function callGraph(call, follow) {
  const graph = html("div.graph");

  const nodeElement = ({ call: target, name, isPath, note, title, onclick }) => {
    const action = target ? () => follow(target) : onclick;
    const style = { height: `${NODE_HEIGHT}px` };
    const element = html(action ? "button.node" : "div.node.inert", { title, style },
      action && { type: "button", onclick: action },
      isPath ? html("b.clip.stack", pathText(name)) : html("b.clip", name),
      html("span.clip", note));
    element.classList.toggle("non-finite", Boolean(target?.has("nan") || target?.has("inf")));
    return element;
  };

  const draw = (limit) => {
    const [producers, consumers] = [producerNodes(call), consumerNodes(call)].map((nodes) => {
      if (nodes.length <= limit) return nodes;
      const onclick = () => {
        draw(limit * 10);
        graph.querySelector("button").focus();
      };
      const more = { name: `${grouped(nodes.length - limit + 1)} more`, note: "show", onclick };
      return [...nodes.slice(0, limit - 1), more];
    });
    const height = Math.max(producers.length, consumers.length, 1) * NODE_PITCH;
    const column = (label, nodes) =>
      html("div.nodes", { role: "group", "aria-label": label },
        { style: { gap: `${NODE_PITCH - NODE_HEIGHT}px` } }, nodes.map(nodeElement));
    const edges = (nodes, inwards) =>
      svg("svg", { width: 26, height, "aria-hidden": true }, nodes.map((_, position) => {
        const ends = [height / 2 + (position - (nodes.length - 1) / 2) * NODE_PITCH, height / 2];
        const [from, to] = inwards ? ends : ends.reverse();
        return svg("path", { d: `M0 ${from}C12 ${from} 8 ${to} 20 ${to}h5m-4 -3l4 3l-4 3` });
      }));
    const centre = column("This call", [{ ...callNode(call, call.results), call: null }]);
    centre.firstChild.className = "node selected";
    replace(graph, column("Producers", producers), edges(producers, true), centre,
      edges(consumers, false), column("Consumers", consumers));
  };

  draw(INITIAL_NODES);
  return graph;
}
