"use strict";
// Links a view's diagram, curves, tables and 3D view: hovering over a domain or region in one highlights it in all.

const AMINO_ACIDS = Object.fromEntries(
  "AAla CCys DAsp EGlu FPhe GGly HHis IIle KLys LLeu MMet NAsn PPro QGln RArg SSer TThr VVal WTrp YTyr"
    .split(" ")
    .map((codes) => [codes[0], codes.slice(1)]),
);
const tooltip = document.getElementById("tooltip");
addEventListener("scroll", () => (tooltip.hidden = true), true);

class View {
  highlighted = null;
  pinned = null; // the clicked item, which is highlighted while no other is hovered
  onHighlight = () => {};

  constructor(element) {
    this.element = element;
    Object.assign(this, JSON.parse(element.querySelector("script").textContent));
    this.itemByPosition = new Array(this.sequence.length).fill(null);
    for (const item of this.items) for (const [start, end] of item.segments) this.itemByPosition.fill(item, start, end);

    const tracks = element.querySelector(".tracks");
    const frame = tracks.parentElement;
    const hint = element.querySelector(".scroll-hint");
    new ResizeObserver(() => (hint.hidden = frame.scrollWidth <= frame.clientWidth)).observe(frame);
    const figures = element.querySelector(".figures");
    new ResizeObserver(() => element.style.setProperty("--figures-height", `${figures.offsetHeight}px`)).observe(figures);
    this.trackPointer(tracks, ({ clientX }) => {
      const { left, width } = tracks.getBoundingClientRect();
      const position = Math.floor(((clientX - left) / width) * this.sequence.length);
      return Math.max(0, Math.min(position, this.sequence.length - 1));
    });
    for (const cell of element.querySelectorAll("table [data-item]")) {
      const item = this.items.find(({ key }) => key === cell.dataset.item);
      for (const type of ["pointerenter", "focus"]) cell.addEventListener(type, () => this.highlight(item));
      for (const type of ["pointerleave", "blur"]) cell.addEventListener(type, () => this.highlight(null));
      cell.addEventListener("click", () => this.togglePin(item));
    }
  }

  // `getPosition` returns the position of the residue under a pointer event, or null.
  trackPointer(area, getPosition) {
    let downEvent = {};
    area.addEventListener("pointermove", (event) => event.buttons || this.showTooltip(getPosition(event), event));
    area.addEventListener("pointerdown", (event) => (downEvent = event));
    area.addEventListener("pointerleave", (event) => this.showTooltip(null, event));
    area.addEventListener("click", (event) => {
      const wasDragged = Math.hypot(event.clientX - downEvent.clientX, event.clientY - downEvent.clientY) > 5;
      if (wasDragged) return;
      const position = getPosition(event);
      this.showTooltip(position, event);
      this.togglePin(this.itemByPosition[position] ?? null);
    });
  }

  showTooltip(position, { clientX, clientY }) {
    const cursor = this.element.querySelector(".cursor");
    tooltip.hidden = cursor.hidden = position === null;
    this.highlight(this.itemByPosition[position] ?? null);
    if (position === null) return;
    cursor.style.left = `${(100 * (position + 0.5)) / this.sequence.length}%`;
    tooltip.textContent = this.describeResidue(position);
    const maxLeft = document.documentElement.clientWidth - tooltip.offsetWidth - 4;
    const fitsBelow = clientY + 18 + tooltip.offsetHeight < innerHeight;
    tooltip.style.translate = `${Math.min(clientX + 12, maxLeft)}px ${fitsBelow ? clientY + 18 : clientY - tooltip.offsetHeight - 8}px`;
  }

  describeResidue(position) {
    const isMasked = this.maskedSegments.some(([start, end]) => start <= position && position < end);
    const readings = this.curves
      .filter(({ hasMask }) => !(hasMask && isMasked))
      .map(({ name, digits, values }) => `${name} ${(values[position] / 10 ** digits).toFixed(digits)}`);
    const code = this.sequence[position];
    const residue = `${AMINO_ACIDS[code] ?? code} ${this.residueNames[position] ?? position + 1}`;
    const fields = [residue, ...readings, ...(isMasked ? ["masked"] : [])];
    return `${fields.join(" · ")}\n${this.itemByPosition[position]?.label ?? "In no domain"}`;
  }

  togglePin(item) {
    this.pinned = item === this.pinned ? null : item;
    this.highlight(null);
  }

  highlight(item) {
    if ((item ??= this.pinned) === this.highlighted) return;
    this.highlighted = item;
    this.element.classList.toggle("has-highlight", item !== null);
    for (const element of this.element.querySelectorAll("[data-item]")) {
      element.classList.toggle("highlighted", element.dataset.item === item?.key);
    }
    this.onHighlight();
  }
}
