let saved;

export default function ({ data }) {
  if (data.id === saved) return;
  saved = data.id;
  const bytes = new Uint8Array(data.size);
  for (let text = atob(data.base64), at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: data.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
