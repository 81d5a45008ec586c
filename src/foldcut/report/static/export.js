// Saves a view's figure as SVG or PNG, and copies its viewer commands.

const PNG_SCALE = 3; // 300 dpi at page width
const MAX_CANVAS_WIDTH = 16000; // pixels

function downloadBlob(name, blob) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

async function renderPng(svg) {
  const image = Object.assign(new Image(), { src: `data:image/svg+xml,${encodeURIComponent(svg)}` });
  await image.decode();
  const scale = Math.min(PNG_SCALE, MAX_CANVAS_WIDTH / image.width);
  const canvas = Object.assign(document.createElement("canvas"), { width: scale * image.width, height: scale * image.height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

async function saveFigure(template, format) {
  const svg = new XMLSerializer().serializeToString(template.content.firstElementChild);
  const blob = format === "png" ? await renderPng(svg) : new Blob([svg], { type: "image/svg+xml" });
  downloadBlob(`${template.dataset.name}.${format}`, blob);
}

function copyCommands(button) {
  getSelection().selectAllChildren(button.closest(".commands").querySelector("pre"));
  // navigator.clipboard is undefined on a page served over plain HTTP.
  button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 3000);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-save]")) saveFigure(target.closest(".view").querySelector("template.figure"), target.dataset.save);
  if (target.matches("[data-copy]")) copyCommands(target);
});
