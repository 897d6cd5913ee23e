// A printed pick list must be whole.
addEventListener("beforeprint", () => {
  for (const fold of document.querySelectorAll("details:has(.goods)")) fold.open = true;
});
