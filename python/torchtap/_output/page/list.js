// A list that has elements only for the rows in view, and is one stop for the Tab key.

const ROW_HEIGHT = 26;
let listCount = 0;

class VirtualList {
  // `render` gives an item's row. `keys` maps further keys to what they do with the chosen item.
  constructor({ label, role = "listbox", render, onChoose, onOpen, keys = {} }) {
    Object.assign(this, { render, onChoose, onOpen, keys });
    this.id = `list${listCount++}`;
    this.rowRole = role === "tree" ? "treeitem" : "option";
    this.items = [];
    this.place = -1;
    this.body = html("div.rows", { role: "presentation" });
    this.element = html("div.list", { role, tabindex: 0, "aria-label": label }, this.body);
    this.element.onscroll = () => this.draw();
    this.element.onkeydown = (event) => this.press(event);
    this.element.onclick = (event) => this.click(event);
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  get chosen() {
    return this.items[this.place];
  }

  // Keeps to the `wanted` item if it is among them.
  setItems(items, wanted = this.chosen) {
    this.items = items;
    this.body.style.height = `${items.length * ROW_HEIGHT}px`;
    this.choose(Math.max(items.indexOf(wanted), 0));
  }

  choose(place) {
    this.place = Math.min(Math.max(place, 0), this.items.length - 1);
    const { scrollTop, clientHeight } = this.element;
    const top = this.place * ROW_HEIGHT;
    const nearest = Math.min(Math.max(scrollTop, top + ROW_HEIGHT - clientHeight), top);
    const far = Math.abs(nearest - scrollTop) > 2 * ROW_HEIGHT;
    this.element.scrollTop = far ? top - clientHeight / 2 : nearest;
    this.draw();
    this.onChoose?.(this.chosen);
  }

  draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - 5, 0);
    const end = Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + 5;
    const rows = this.items.slice(first, end).map((item, offset) => {
      const place = first + offset;
      const row = this.render(item);
      row.classList.add("row");
      return fill(row, [], [{
        id: `${this.id}-${place}`,
        role: this.rowRole,
        "data-place": place,
        "aria-selected": place === this.place,
        "aria-posinset": place + 1,
        "aria-setsize": this.items.length,
        style: { top: `${place * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` },
      }]);
    });
    this.body.replaceChildren(...rows);
    this.element.setAttribute("aria-activedescendant", `${this.id}-${this.place}`);
  }

  click(event) {
    const row = event.target.closest(".row");
    if (!row) return;
    this.choose(Number(row.dataset.place));
    if (event.detail === 2) this.onOpen?.(this.chosen);
  }

  press(event) {
    if (event.ctrlKey || event.altKey || event.metaKey || !this.items.length) return;
    const page = Math.floor(this.element.clientHeight / ROW_HEIGHT) - 1;
    const all = this.items.length;
    const moves = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page };
    const move = { ...moves, End: all, Home: -all }[event.key];
    const action = { Enter: this.onOpen, ...this.keys }[event.key];
    if (move !== undefined) this.choose(this.place + move);
    else if (action) action(this.chosen);
    else return;
    event.preventDefault();
  }
}
