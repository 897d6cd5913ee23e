// The forms for a new or revised order take any number of lines.
document.addEventListener("click", ({ target }) => {
  if (target.id !== "add-entry") return;
  const entries = document.getElementById("entries");
  const added = entries.appendChild(entries.lastElementChild.cloneNode(true));
  added.querySelector("small")?.remove();
  for (const input of added.children) input.value = "";
  added.firstElementChild.focus();
});
