let saved;

export default function ({ data }) {
  if (data.id === saved) return;
  saved = data.id;
  const href = URL.createObjectURL(new Blob([data.text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: data.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
