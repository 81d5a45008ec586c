// Initialises a report, and navigates between the summary and the chains' sections.

let summary = null;
let summaryScrollY = 0;

function setUpViews(root) {
  for (const element of root.querySelectorAll(".view:has(.tracks)")) {
    const view = new View(element);
    element.querySelectorAll(".viewer").forEach((container) => drawWhenVisible(view, container));
  }
}

// A long report shows either its summary or one section, which is decompressed into `panel`.
async function showCompressedSection(panel, target) {
  history.scrollRestoration = "manual"; // the browser would restore the scroll position before the summary is visible
  const back = document.getElementById("back");
  const compressed = document.getElementById(`compressed-${target}`);
  const wasInSummary = !summary.element.hidden;
  if (compressed) {
    const stream = new Blob([decodeBase64(compressed.textContent)]).stream().pipeThrough(new DecompressionStream("gzip"));
    const html = await new Response(stream).text();
    if (target !== parseHash().target) return;
    if (wasInSummary) summaryScrollY = scrollY;
    panel.innerHTML = html; // rendered, and escaped, by the same templates as the rest of the page
    panel.dataset.target = target;
  }
  panel.hidden = back.hidden = !compressed;
  summary.element.hidden = Boolean(compressed);
  if (compressed) {
    back.scrollIntoView();
    panel.focus({ preventScroll: true });
    setUpViews(panel);
  } else if (!wasInSummary) {
    scrollTo(0, summaryScrollY);
    const entry = summary.matches.find(({ target }) => target === `#${panel.dataset.target}`);
    entry?.row.querySelector("a").focus({ preventScroll: true });
  }
}

function navigateToHash() {
  summary?.render();
  const { target } = parseHash();
  const panel = document.getElementById("open-chain");
  if (panel) return showCompressedSection(panel, target);
  const section = document.getElementById(target); // the browser does not find a target that has parameters
  section?.scrollIntoView();
  section?.focus({ preventScroll: true });
}

// The web page calls this again for each response.
function setUpReport() {
  setUpViews(document);
  const element = document.getElementById("summary");
  summary = element && new Summary(element);
  navigateToHash();
}

addEventListener("hashchange", navigateToHash);
setUpReport();
