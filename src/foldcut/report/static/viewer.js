// The 3D view. It ignores the wheel and vertical swipes, so that the page can be scrolled past it.

const MAX_BONDED_DISTANCE = 4.5; // angstroms between the C-alphas of bonded residues
const PICKING_RADIUS = 16; // pixels
const FILL_FRACTION = 0.85;
const MAX_INITIAL_ZOOM = 3;
const GREY = "#BBBBBB";
const FADED = "#E8EBF0";

const decodeBase64 = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

// Returns each residue's atoms, decoded from the deltas that encoding.pack_atoms writes.
function unpackResidues(packed, length) {
  const deltas = new Int16Array(decodeBase64(packed).buffer);
  const names = deltas.length === 3 * length ? ["CA"] : ["N", "CA", "C", "O"];
  let [x, y, z, index] = [0, 0, 0, 0];
  const readAtom = () => ({ x: (x += deltas[index++]) / 10, y: (y += deltas[index++]) / 10, z: (z += deltas[index++]) / 10 });
  return Array.from({ length }, () => Object.fromEntries(names.map((name) => [name, readAtom()])));
}

const getDistance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y, a.z - b.z);

// The B-factor column carries each residue's position.
function formatPdb(residues) {
  const lines = [];
  let number = 0;
  residues.forEach((atoms, position) => {
    const isBroken = position > 0 && getDistance(atoms.CA, residues[position - 1].CA) > MAX_BONDED_DISTANCE;
    number += isBroken ? 2 : 1; // a skipped number leaves a gap in the cartoon
    // A PDB residue number has four digits, so a new chain starts every 9,000 numbers.
    const residueId = "ABCDEFGHIJ"[Math.floor(number / 9000)] + String(number % 9000).padStart(4);
    for (const [name, { x, y, z }] of Object.entries(atoms)) {
      const xyz = [x, y, z].map((value) => value.toFixed(3).padStart(8)).join("");
      const serial = String((lines.length + 1) % 100000).padStart(5);
      const rest = `  1.00${String(position).padStart(6)}           ${name[0]}`;
      lines.push(`ATOM  ${serial}  ${name.padEnd(3)} ALA ${residueId}    ${xyz}${rest}`);
    }
  });
  return lines.join("\n");
}

// Browsers allow few WebGL contexts, so a detached stage is reused.
const stages = [];

function attachStage(container) {
  const detached = stages.find(({ element }) => !element.isConnected);
  const element = detached?.element ?? Object.assign(document.createElement("div"), { className: "stage" });
  container.prepend(element);
  if (!detached) stages.push({ element, viewer: $3Dmol.createViewer(element, { backgroundColor: "white" }) });
  return detached ?? stages.at(-1);
}

class Structure {
  constructor(view, container) {
    const residues = unpackResidues(container.dataset.atoms, view.sequence.length);
    const { element, viewer } = attachStage(container);
    Object.assign(this, { view, container, viewer, isTrace: !residues[0].N, alphaCarbons: residues.map(({ CA }) => CA) });
    viewer.clear();
    viewer.resize();
    viewer.setView([0, 0, 0, 0, 0, 0, 0, 1]);
    viewer.addModel(formatPdb(residues), "pdb");
    this.addNumbers();
    // Zoom to the domains, since the disordered regions of a predicted structure would fill most of the view.
    const hasDomains = view.items.some(({ number }) => number);
    this.zoomToFit((position) => !hasDomains || Boolean(view.itemByPosition[position]?.number));
    this.paint();
    this.addControls(viewer.getView());
    view.trackPointer(container, (event) => (element.contains(event.target) ? this.getPosition(event) : null));
    view.onHighlight = () => {
      clearTimeout(this.repaintTimer); // debounce, since the pointer may cross many domains
      this.repaintTimer = setTimeout(() => container.isConnected && this.paint(), 40);
    };
    container.dataset.drawn = "yes";
  }

  // zoomTo fits a bounding sphere, which would leave an elongated protein small enough to hide behind its numbers.
  zoomToFit(isSelected) {
    const { container, viewer } = this;
    viewer.zoomTo({ predicate: ({ b }) => isSelected(b) });
    viewer.setSlab(-10000, 10000);
    const points = viewer.modelToScreen(this.alphaCarbons.filter((_, position) => isSelected(position)));
    const { left, top, width, height } = container.getBoundingClientRect();
    const [centreX, centreY] = [scrollX + left + width / 2, scrollY + top + height / 2];
    const extent = Math.max(...points.map(({ x, y }) => Math.max(Math.abs(x - centreX) / width, Math.abs(y - centreY) / height)));
    viewer.zoom(Math.min(FILL_FRACTION / (2 * extent), MAX_INITIAL_ZOOM));
  }

  addNumbers() {
    const domains = this.view.items.filter(({ number }) => number);
    for (const domain of domains.length > 1 ? domains : []) {
      const coordinates = domain.segments.flatMap(([start, end]) => this.alphaCarbons.slice(start, end));
      const getMean = (axis) => coordinates.reduce((sum, atom) => sum + atom[axis], 0) / coordinates.length;
      const position = { x: getMean("x"), y: getMean("y"), z: getMean("z") };
      const style = { fontSize: 13, fontColor: "#1c2230", backgroundColor: "white", backgroundOpacity: 0.85 };
      this.viewer.addLabel(String(domain.number), { position, alignment: "center", inFront: true, ...style }, undefined, true);
    }
  }

  paint() {
    const { highlighted, itemByPosition } = this.view;
    const highlightColour = highlighted?.number ? highlighted.colour : "#1c2230";
    const colorfunc = ({ b }) => (highlighted ? (itemByPosition[b] === highlighted ? highlightColour : FADED) : (itemByPosition[b]?.colour ?? GREY));
    const shape = this.isTrace ? { style: "trace", thickness: 0.6 } : { arrows: true };
    this.viewer.setStyle({}, { cartoon: { colorfunc, ...shape } });
    this.viewer.render();
    const label = this.container.querySelector(".highlight-label");
    label.hidden = !highlighted;
    label.textContent = highlighted?.label ?? "";
  }

  // Returns the position of the residue nearest to the pointer, preferring those in front.
  getPosition({ pageX, pageY }) {
    const [qx, qy, qz, qw] = this.viewer.getView().slice(4);
    const getElevation = ({ x, y, z }) => 2 * (qx * qz - qw * qy) * x + 2 * (qy * qz + qw * qx) * y + (1 - 2 * (qx * qx + qy * qy)) * z;
    let [best, bestScore] = [null, Infinity];
    this.viewer.modelToScreen(this.alphaCarbons).forEach(({ x, y }, position) => {
      const distance = Math.hypot(x - pageX, y - pageY);
      const score = distance - 0.5 * getElevation(this.alphaCarbons[position]);
      if (distance < PICKING_RADIUS && score < bestScore) [best, bestScore] = [position, score];
    });
    return best;
  }

  addControls(initialView) {
    const { container, viewer } = this;
    const stopPropagationIf = (type, predicate) =>
      container.addEventListener(type, (event) => predicate(event) && event.stopPropagation(), { capture: true, passive: true });
    stopPropagationIf("wheel", (event) => !event.ctrlKey && !event.metaKey);
    for (const type of ["touchstart", "touchmove"]) stopPropagationIf(type, (event) => event.touches.length === 1);

    // touch-action in the style sheet makes a vertical swipe scroll the page. A horizontal one rotates the view.
    let lastTouch = null;
    container.addEventListener("pointerdown", (event) => (lastTouch = event.pointerType === "touch" && event.isPrimary ? event : null));
    container.addEventListener("pointermove", (event) => {
      if (event.pointerId !== lastTouch?.pointerId) return;
      viewer.rotate((event.clientX - lastTouch.clientX) / 2, "vy");
      viewer.rotate((event.clientY - lastTouch.clientY) / 2, "vx");
      lastTouch = event;
    });
    container.querySelector(".tools").addEventListener("click", (event) => {
      event.stopPropagation();
      const { zoom, reset } = event.target.dataset;
      if (zoom) viewer.zoom(Number(zoom));
      if (reset !== undefined) viewer.setView(initialView);
    });
  }
}

const pendingViews = new Map();
const visibilityObserver = new IntersectionObserver((entries) => entries.forEach((entry) => entry.isIntersecting && drawStructure(entry.target)), {
  rootMargin: "600px",
});
addEventListener("beforeprint", () => [...pendingViews.keys()].forEach(drawStructure));

function drawWhenVisible(view, container) {
  pendingViews.set(container, view);
  visibilityObserver.observe(container);
}

function drawStructure(container) {
  const view = pendingViews.get(container);
  pendingViews.delete(container);
  visibilityObserver.unobserve(container);
  try {
    if (view && container.isConnected) new Structure(view, container);
  } catch (error) {
    console.error(error);
    container.textContent = "The 3D view needs WebGL, which this browser does not offer.";
  }
}
