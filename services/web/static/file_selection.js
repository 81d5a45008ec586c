// The files that the form will send. Choosing or dropping files adds to them.

const form = document.querySelector("form");
const uploadRules = JSON.parse(form.dataset.uploadRules);
const errorMessage = document.getElementById("error");
const results = document.getElementById("results");
const selection = document.getElementById("selection");
const selectedFiles = new Map(); // by path
const COMPRESSED_NAME = /\.(gz|bz2|xz|zst|zip|t(gz|xz|bz2|zst)|npz|fcz)$/i;
// More permissive than the server's detection, which decides.
const STRUCTURE_HEAD = /^(ATOM {2}|HEADER {4}|_atom_site\.|_entry\.id|FCMP|\x1f\ufffd\x08)/m;
const HEAD_BYTES = 8192;

// An error also removes the previous results, which would seem to belong to the current files.
function showError(message) {
  errorMessage.textContent = message;
  errorMessage.hidden = !message;
  if (message) results.replaceChildren();
}

// Returns the message for the first limit that the inputs exceed, or an empty string.
function checkLimits() {
  const { maxFiles, maxBytes } = uploadRules;
  if (selectedFiles.size > maxFiles) {
    return `There are ${selectedFiles.size} files, over the limit of ${maxFiles}; remove some, or use the command line`;
  }
  const files = [...selectedFiles.values()].sort((first, second) => second.size - first.size);
  if (files.reduce((total, file) => total + file.size, form.sequences.value.length) <= maxBytes) return "";
  const remedy = files.length && !COMPRESSED_NAME.test(files[0].name) ? `gzip ${files[0].name}` : "send it in parts";
  return `The upload is over the limit of ${maxBytes / 2 ** 20} MiB; ${remedy}, or use the command line`;
}

function renderSelection(notice = "") {
  const items = [...selectedFiles.keys()].map((path, index) => {
    const item = selection.querySelector("template").content.cloneNode(true);
    item.querySelector("span").textContent = path;
    item.querySelector("button").ariaLabel = `Remove ${path}`;
    item.querySelector("button").addEventListener("click", () => removeFiles([path], index));
    return item;
  });
  selection.querySelector("ul").replaceChildren(...items);
  selection.querySelector("[role=status]").textContent = notice;
  document.getElementById("remove-all").hidden = selectedFiles.size < 2;
  showError(checkLimits());
}

function removeFiles(paths, focusIndex) {
  paths.forEach((path) => selectedFiles.delete(path));
  renderSelection();
  const buttons = selection.querySelectorAll("li button");
  (buttons[Math.min(focusIndex, buttons.length - 1)] ?? form.file).focus();
}

// `files` holds [path, File] pairs. `skippedCount` counts the files in dropped directories that are not inputs.
function addFiles(files, skippedCount = 0) {
  const replacedPaths = files.map(([path]) => path).filter((path) => selectedFiles.has(path));
  files.forEach(([path, file]) => selectedFiles.set(path, file));
  const notices = [];
  if (replacedPaths.length) {
    notices.push(`Replaced the earlier ${replacedPaths.length > 1 ? `${replacedPaths.length} files of the same names` : replacedPaths[0]}.`);
  }
  if (skippedCount) notices.push(`Skipped ${skippedCount} ${skippedCount > 1 ? "files that are not inputs" : "file that is not an input"}.`);
  renderSelection(notices.join(" "));
}

// Returns a [path, File] pair for each visible file under a FileSystemEntry.
async function listFiles(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const [reader, children, files] = [entry.createReader(), [], []];
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; ) children.push(...batch);
  for (const child of children.sort((first, second) => (first.name < second.name ? -1 : 1))) {
    if (!child.name.startsWith(".")) files.push(...(await listFiles(child)));
  }
  return files;
}

// A predictor's directory also holds large files that need not be sent.
async function isInput(file) {
  const name = file.name.replace(/\.(gz|bz2|xz|zst)$/i, "");
  if (new RegExp(uploadRules.inputPattern, "i").test(name)) return true;
  return !/\.[a-z]\w*\.gz$/i.test(file.name) && STRUCTURE_HEAD.test(await file.slice(0, HEAD_BYTES).text());
}

async function addDroppedItems(items) {
  // The items are readable only until the first await.
  const dropped = [...items].filter(({ kind }) => kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const files = [];
  let skippedCount = 0;
  for (const [entry, droppedFile] of dropped) {
    if (!entry?.isDirectory) files.push([droppedFile.name, droppedFile]);
    else {
      for (const [path, file] of await listFiles(entry)) {
        if (await isInput(file)) files.push([path, file]);
        else skippedCount++;
      }
    }
  }
  if (files.length) addFiles(files, skippedCount);
  else showError("The directory holds no structure or FASTA file");
}

addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  addDroppedItems(event.dataTransfer.items).catch((error) => showError(`The dropped files cannot be read: ${error.message}`));
});
form.file.classList.add("scripted");
form.file.addEventListener("change", () => {
  addFiles([...form.file.files].map((file) => [file.name, file]));
  form.file.value = ""; // Otherwise choosing the same file again fires no event.
});
document.getElementById("remove-all").addEventListener("click", () => removeFiles([...selectedFiles.keys()], 0));
