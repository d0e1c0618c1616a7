// The Waste view: the likely waste of `stats`, and its totals of collectives.

function sheet({ heading, rows, numbers }) {
  const cells = (tag, texts) => html("tr", texts.map((text, column) =>
    html(numbers.includes(column) ? `${tag}.number` : tag, html("bdi", text))));
  return html("div.sheet",
    html("table.waste", cells("th", heading), rows.map((row) => cells("td", row))));
}

class WasteView extends Article {
  constructor({ data: { waste, collectives } }) {
    super(
      html("h3", "Work that the program probably did not mean to do"),
      waste.rows.length > 0 ? sheet(waste) : html("p.dim",
        "No repeated cast or copy, host read or promotion to float64 was found."),
      moreNote(waste.more, "torchtap stats --waste"),
      collectives.rows.length > 0 &&
        [html("h3", "Collectives, over all ranks"), sheet(collectives)],
      moreNote(collectives.more, "torchtap stats"));
  }
}
