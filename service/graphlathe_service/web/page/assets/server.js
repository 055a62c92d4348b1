// Talking to the service. Whatever goes wrong is thrown as a Problem.

export const { root, hasToken } = document.documentElement.dataset;
const HEADERS = { Accept: "application/json", "X-Graphlathe-Page": "1" };
const KINDS = { 401: "unauthorized", 404: "not-found", 413: "too-large" }; // a reply to HEAD has no body, nor may a proxy's

/** One of the service's problems, or one of the page's own. `file` is the attachment at fault. */
export class Problem extends Error {
  constructor({ type = "", ...fields }) {
    super(fields.detail);
    Object.assign(this, { kind: type.split(":").at(-1) }, fields);
  }
}

function refusal(status, body) {
  if (status === 401) document.dispatchEvent(new Event("unauthorized"));
  if (body?.type) return new Problem(body);
  const detail = status ? `the server, or a proxy before it, answered with HTTP ${status}` : "the server does not answer";
  return new Problem({ kind: KINDS[status] ?? "unreachable", status, detail });
}

let skew = 0;

/** Jobs expire by the server's clock, and this computer's may be off. */
export const serverTime = () => Date.now() + skew;

export async function ask(path, { headers, ...settings } = {}) {
  const reply = await fetch(root + path, { cache: "no-store", headers: { ...HEADERS, ...headers }, ...settings }).catch(() => null);
  const body = await reply?.json().catch(() => null);
  skew = Date.parse(reply?.headers.get("date")) - Date.now() || skew;
  settings.signal?.throwIfAborted();
  if (!reply?.ok) throw refusal(reply?.status ?? 0, body);
  return body;
}

/** Cancels a job, or deletes one that has ended. */
export const discard = (id) => ask(`/jobs/${id}`, { method: "DELETE", keepalive: true });

/** A browser refuses to read a file that has changed since it was chosen, and calls that a network error. */
async function checkReadable(files) {
  for (const { file } of files) {
    await file.slice(0, 1).arrayBuffer().catch(() => {
      const detail = `${file.name} has changed or moved on your disk since you chose it. Choose it again.`;
      throw new Problem({ kind: "changed-file", file, detail });
    });
  }
}

/** Gives the new job. This takes XMLHttpRequest, since fetch tells nothing of an upload's progress. */
export async function submit({ task, files, options }, signal, onProgress = () => {}) {
  await checkReadable(files);
  signal.throwIfAborted();
  const [request, body] = [new XMLHttpRequest(), new FormData()];
  for (const { part, file } of files) body.append(part, file);
  request.open("POST", `${root}/${task}?${new URLSearchParams(options)}`);
  for (const header of Object.entries({ ...HEADERS, Prefer: "respond-async" })) request.setRequestHeader(...header);
  request.responseType = "json";
  request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
  signal.addEventListener("abort", () => request.abort());
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(body);
  });
  if (request.status === 202) return request.response;
  signal.throwIfAborted();
  await checkReadable(files);
  throw refusal(request.status, request.response);
}

export const hasEnded = (job) => !["queued", "running"].includes(job.state);

/** Gives the job once it has ended. Until then `onNews` gets the job, or null while the server is away. */
export async function follow(id, signal, onNews = () => {}) {
  for (let pause = 50; ; pause = Math.min(1.3 * pause, 1000)) {
    const job = await ask(`/jobs/${id}`, { signal }).catch((problem) => {
      if (problem.status === 0 || problem.status >= 500) return null;
      throw problem;
    });
    if (job && hasEnded(job)) return job;
    onNews(job);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}
