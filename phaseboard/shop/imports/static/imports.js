// A file's stock counts are as old as the file.
document.getElementById("upload")?.addEventListener("formdata", ({ formData }) => {
  formData.set("saved_at", new Date(formData.get("file").lastModified).toISOString());
});
