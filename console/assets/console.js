// Comforts only: every page works without this file.
"use strict";

// Replaces an element with its twin from the page that `data-live` names, for as long as the twin names one too.
async function keepLive(element) {
  while (element.dataset.live) {
    await new Promise((resume) => setTimeout(resume, element.dataset.every * 1000));
    if (document.hidden) continue;
    const twin = await fetchTwin(element).catch(() => null);
    document.getElementById("offline").hidden = twin !== null;
    const selection = getSelection();
    if (twin === null || (!selection.isCollapsed && element.contains(selection.anchorNode))) continue;
    const focused = controls(element).indexOf(document.activeElement);
    element.replaceWith(twin);
    element = twin;
    controls(element)[focused]?.focus({ preventScroll: true });
  }
}

async function fetchTwin(element) {
  const reply = await fetch(element.dataset.live, { signal: AbortSignal.timeout(15000) });
  return new DOMParser().parseFromString(await reply.text(), "text/html").getElementById(element.id);
}

function controls(element) {
  return [...element.querySelectorAll("a, button, summary, pre")];
}

document.querySelectorAll("[data-live]").forEach(keepLive);

for (const block of document.querySelectorAll("pre")) {
  const mark = block.querySelector("mark") ?? block.querySelector(".item");
  if (mark) block.scrollTop = mark.offsetTop - block.clientHeight / 2;
}

for (const button of navigator.clipboard ? document.querySelectorAll("[data-copy]") : []) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
  });
}

document.querySelector("textarea")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.querySelector("button").click();
});
