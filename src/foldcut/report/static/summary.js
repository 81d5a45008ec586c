// Sorts, filters and paginates the summary table. The URL's fragment, `#TARGET?PARAMETERS`, holds that state.

const PAGE_SIZE = 100;
const SUMMARY_TARGET = "all-chains";
const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;

function parseHash() {
  const [target, parameters] = location.hash.slice(1).split("?");
  return { target, parameters: new URLSearchParams(parameters) };
}

// "1ncb chain H", "1ncb H" and "1ncb:H" all become "1ncb_h".
const normaliseId = (text) => text.toLowerCase().replace(/(^|\s+)chain\s+(?=\S)|[\s:_]+/g, "_");

class Summary {
  constructor(element) {
    this.element = element;
    this.filters = Object.fromEntries([...element.querySelector(".filters").children].map((control) => [control.id, control]));
    this.sortButtons = [...element.querySelectorAll("th button")];
    this.entries = [...element.querySelector("#rows").content.children].map((row) => ({
      row,
      target: row.querySelector("a").getAttribute("href"),
      identifiers: row.dataset.identifiers.split("|").map(normaliseId),
      codes: JSON.parse(row.dataset.codes),
    }));

    element.querySelector(".filters").addEventListener("input", ({ target }) => this.update({ [target.id]: target.value }));
    this.filters.search.addEventListener("keydown", ({ key }) => {
      const targets = new Set(this.matches.map(({ target }) => target)); // a comparison has two rows per chain
      if (key === "Enter" && targets.size === 1) element.querySelector("tbody a").click();
    });
    for (const button of this.sortButtons) {
      button.addEventListener("click", () => {
        const order = button.parentElement.ariaSort === "ascending" ? "descending" : "ascending";
        this.update({ sort: button.value, order });
      });
    }
    for (const [id, step] of [["#previous", -1], ["#next", 1]]) {
      element.querySelector(id).addEventListener("click", () => {
        this.update({ page: this.page + step });
        element.querySelector("tbody a").focus({ preventScroll: true });
      });
    }
  }

  // Applies `changes` to the URL's parameters, and shows the top of the result. The page defaults to the first.
  update(changes) {
    const merged = { ...Object.fromEntries(parseHash().parameters), page: "", ...changes };
    const parameters = new URLSearchParams(Object.entries(merged).filter(([, value]) => value));
    history.replaceState(null, "", `#${SUMMARY_TARGET}?${parameters}`);
    this.render();
    if (this.element.querySelector("table").getBoundingClientRect().top < 0) this.element.scrollIntoView();
  }

  render() {
    const { parameters } = parseHash();
    const query = parameters.size ? `?${parameters}` : "";
    if (query === this.renderedQuery) return; // replacing the rows would lose the focus and the scroll position
    this.renderedQuery = query;
    for (const [id, control] of Object.entries(this.filters)) {
      if (control.value !== (parameters.get(id) ?? "")) control.value = parameters.get(id) ?? "";
    }
    this.matches = this.sort(this.filter(), parameters.get("sort"), parameters.get("order"));
    const pageCount = Math.ceil(this.matches.length / PAGE_SIZE);
    this.page = Math.max(1, Math.min(parseInt(parameters.get("page")) || 1, pageCount));
    const offset = (this.page - 1) * PAGE_SIZE;
    const visible = this.matches.slice(offset, offset + PAGE_SIZE);
    for (const { row, target } of visible) row.querySelector("a").setAttribute("href", target + query);
    document.querySelector("#back a")?.setAttribute("href", `#${SUMMARY_TARGET}${query}`);
    this.element.querySelector("tbody").replaceChildren(...visible.map(({ row }) => row));

    const [previous, status, next] = this.element.querySelector("#pager").children;
    const count = this.matches.length;
    previous.hidden = next.hidden = pageCount <= 1;
    previous.disabled = this.page === 1;
    next.disabled = this.page === pageCount;
    if (!count) status.textContent = "No chain matches.";
    else if (pageCount > 1) status.textContent = `${offset + 1} to ${offset + visible.length} of ${count}`;
    else status.textContent = count < this.entries.length ? `${count} of ${this.entries.length}` : "";
  }

  filter() {
    const { search, size, superfamily } = this.filters;
    const query = search.value.trim().toLowerCase();
    const id = normaliseId(query);
    const chainId = id.replace(/_\d{2,}$/, ""); // a domain's id finds its chain
    const matchingCodes = this.findCodes(query);
    return this.entries.filter(
      ({ row, identifiers, codes }) =>
        (identifiers.some((identifier) => identifier.includes(id) || identifier === chainId) ||
          codes.some((code) => matchingCodes.has(code))) &&
        (!size.value || row.dataset.size === size.value) &&
        (!superfamily.value || codes.includes(superfamily.value)),
    );
  }

  // CATH's own name matches only from its start: ubiquitin's contains "kinase".
  findCodes(query) {
    const words = query.split(/\s+/);
    const options = [...this.filters.superfamily.options].slice(1).filter(({ dataset }) => {
      const keywords = `${dataset.keywords} domain`.toLowerCase();
      return words.every((word) => keywords.includes(word)) || dataset.cathName.toLowerCase().startsWith(query);
    });
    return new Set(options.map(({ value }) => value));
  }

  // Returns `entries` ordered by the column `name`, with empty numeric cells last, and marks that column's heading.
  sort(entries, name, order) {
    const heading = this.sortButtons.find(({ value }) => value === name)?.parentElement;
    for (const { parentElement } of this.sortButtons) parentElement.ariaSort = parentElement === heading ? order : null;
    if (!heading) return entries;
    const sign = order === "descending" ? -1 : 1;
    const compare = heading.classList.contains("n") ? (a, b) => !a - !b || sign * (a - b) : (a, b) => sign * compareNames(a, b);
    const keyed = entries.map((entry) => [entry.row.cells[heading.cellIndex].textContent, entry]);
    return keyed.sort(([a], [b]) => compare(a, b)).map(([, entry]) => entry);
  }
}
