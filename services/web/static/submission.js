// Submits the form without leaving the page, so that its fields keep their values.

const progress = document.getElementById("progress");
const submitButtons = form.querySelectorAll(".choices button");
let abortController = null; // of the submission in flight
let isExampleShown = false;

// A `disabled` button would lose the keyboard focus.
function setBusy(isBusy) {
  progress.hidden = !isBusy;
  submitButtons.forEach((button) => (button.ariaDisabled = String(isBusy)));
}

function showProgress(text, fraction) {
  progress.querySelector("span").textContent = text;
  const bar = progress.querySelector("progress");
  if (fraction) bar.value = fraction;
  else bar.removeAttribute("value");
}

// The server writes a line of JSON twice a second, and finally the report or an error.
function parseLastLine(request) {
  try {
    return JSON.parse(request.responseText.trimEnd().split("\n").at(-1));
  } catch {
    return {}; // a proxy's error page, or a line that is still arriving
  }
}

function describeFailure(request) {
  const { error } = parseLastLine(request);
  if (error) return `No result: ${error}`;
  if (request.status === 413) return "The upload is too large for the proxy in front of this page; send less, or tell its operator";
  return `The server did not respond${request.status >= 400 ? ` (HTTP ${request.status})` : ""}; try again later`;
}

// A browser cannot read a file that has changed since it was chosen, or reads only its former length.
async function readSelectedFile(path, file) {
  const content = await file.arrayBuffer().catch(() => null);
  if (content?.byteLength !== file.size) throw new Error(`${path} has changed on disk since you chose it; choose it again`);
  return new Blob([content]);
}

async function buildFormData() {
  const body = new FormData();
  for (const name of ["method", "compare"]) body.set(name, form.elements[name].value);
  if (isExampleShown) {
    body.set("example", "1");
    return body;
  }
  if (checkLimits()) throw new Error(checkLimits());
  body.set("sequences", form.sequences.value);
  for (const [path, file] of [...selectedFiles]) body.append("file", await readSelectedFile(path, file), path);
  return body;
}

// Resolves to the report's HTML.
function sendForm(body, signal) {
  signal.throwIfAborted();
  const startTime = Date.now();
  const request = new XMLHttpRequest(); // fetch does not report upload progress
  signal.addEventListener("abort", () => request.abort());
  request.open("POST", form.action);
  request.setRequestHeader("Accept", "application/x-ndjson");
  request.upload.onprogress = ({ loaded, total }) => showProgress(`Sending, ${Math.round((100 * loaded) / total)}%`, loaded / total);
  request.onprogress = () => {
    const { done, total } = parseLastLine(request);
    const step = !total ? "Reading" : done < total ? `${done} of ${total} done` : "Drawing";
    if (total !== undefined) showProgress(`${step} · ${Math.round((Date.now() - startTime) / 1000)} s`, done / total);
  };
  return new Promise((resolve, reject) => {
    request.onloadend = () => {
      const { html } = parseLastLine(request);
      if (html === undefined) reject(new Error(describeFailure(request)));
      else resolve(html);
    };
    request.send(body);
  });
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (abortController) return;
  const { signal } = (abortController = new AbortController());
  const isEmpty = !selectedFiles.size && !form.sequences.value.trim();
  isExampleShown = event.submitter?.name === "example" || (isExampleShown && isEmpty);
  let focusTarget = event.submitter ?? submitButtons[0];
  showError("");
  results.replaceChildren();
  history.replaceState(null, "", location.pathname + location.search); // The hash holds the previous report's state.
  showProgress("Sending");
  setBusy(true);
  try {
    results.innerHTML = await sendForm(await buildFormData(), signal); // rendered, and escaped, by the report's templates
    focusTarget = results;
    setUpReport();
  } catch (error) {
    if (!signal.aborted) showError(error.message);
  } finally {
    const isEditing = document.activeElement.matches("textarea, select");
    abortController = null;
    setBusy(false);
    if (!isEditing) focusTarget.focus({ preventScroll: true });
  }
});
results.tabIndex = -1;
progress.querySelector("button").addEventListener("click", () => abortController.abort());
