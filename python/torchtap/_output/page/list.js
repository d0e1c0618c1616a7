// A virtualised list: only the rows in view have elements. The whole list is one Tab stop.

const ROW_HEIGHT = 26;
let listCount = 0;

class VirtualList {
  // `render` returns an item's row. `keys` maps extra keys to actions on the selected item.
  constructor({ label, role = "listbox", render, onSelect, onOpen, keys = {} }) {
    Object.assign(this, { render, onSelect, onOpen, keys });
    this.id = `list${listCount++}`;
    this.rowRole = role === "tree" ? "treeitem" : "option";
    this.items = [];
    this.index = -1;
    this.body = html("div.rows", { role: "presentation" });
    this.element = html("div.list", { role, tabindex: 0, "aria-label": label }, this.body);
    this.element.onscroll = () => this.draw();
    this.element.onkeydown = (event) => this.press(event);
    this.element.onclick = (event) => this.click(event);
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  get selected() {
    return this.items[this.index];
  }

  // Selects `wanted` if it is among the new items, or else the first item.
  setItems(items, wanted = this.selected) {
    this.items = items;
    this.body.style.height = `${items.length * ROW_HEIGHT}px`;
    this.choose(Math.max(items.indexOf(wanted), 0));
  }

  choose(index) {
    this.index = Math.min(Math.max(index, 0), this.items.length - 1);
    const { scrollTop, clientHeight } = this.element;
    const top = this.index * ROW_HEIGHT;
    const nearest = Math.min(Math.max(scrollTop, top + ROW_HEIGHT - clientHeight), top);
    const far = Math.abs(nearest - scrollTop) > 2 * ROW_HEIGHT;
    this.element.scrollTop = far ? top - clientHeight / 2 : nearest;
    this.draw();
    this.onSelect?.(this.selected);
  }

  draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - 5, 0);
    const end = Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + 5;
    const rows = this.items.slice(first, end).map((item, offset) => {
      const index = first + offset;
      const row = this.render(item);
      row.classList.add("row");
      return fill(row, [], [{
        id: `${this.id}-${index}`,
        role: this.rowRole,
        "data-index": index,
        "aria-selected": index === this.index,
        "aria-posinset": index + 1,
        "aria-setsize": this.items.length,
        style: { top: `${index * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` },
      }]);
    });
    this.body.replaceChildren(...rows);
    this.element.setAttribute("aria-activedescendant", `${this.id}-${this.index}`);
  }

  click(event) {
    const row = event.target.closest(".row");
    if (!row) return;
    this.choose(Number(row.dataset.index));
    if (event.detail === 2) this.onOpen?.(this.selected);
  }

  press(event) {
    if (event.ctrlKey || event.altKey || event.metaKey || !this.items.length) return;
    const page = Math.floor(this.element.clientHeight / ROW_HEIGHT) - 1;
    const all = this.items.length;
    const moves = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page };
    const move = { ...moves, End: all, Home: -all }[event.key];
    const action = { Enter: this.onOpen, ...this.keys }[event.key];
    if (move !== undefined) this.choose(this.index + move);
    else if (action) action(this.selected);
    else return;
    event.preventDefault();
  }
}
