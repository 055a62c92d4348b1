// Finding out about the attached models in the background: what they hold, and where the first one runs today.

import { filesOf, modelFiles } from "./files.js";
import { discard, follow, Problem, submit } from "./server.js";
import { inTab } from "./storage.js";
import { percent, stageOf } from "./words.js";

const MOST_BYTES_UNASKED = 200e6;

const identityOf = (files) => JSON.stringify(files.map(({ part, file }) => [part, file.name, file.size, file.lastModified]));

/** One question about one model. It is asked again only when the model's files change. */
class Question {
  answer = null;
  problem = null;
  /** What is going on, while the answer is on its way. */
  stage = null;
  settled = Promise.resolve();
  #identity = null;
  #asking = null;

  constructor(task, field, which) {
    Object.assign(this, { task, field, which });
  }

  get isOpen() {
    return !(this.answer || this.problem || this.stage) && filesOf(this.which).length > 0;
  }

  /** Drops what was about other files, or what failed for a cause that may have passed. */
  review() {
    const identity = identityOf(modelFiles(this.which));
    if (identity === this.#identity && (!this.problem || this.problem.status === 422)) return;
    this.stop();
    const known = inTab.get(`${this.task} ${this.which}`);
    [this.#identity, this.answer, this.problem] = [identity, known?.identity === identity ? known.answer : null, null];
  }

  ask() {
    this.stop();
    this.problem = null;
    this.#asking = new AbortController();
    this.settled = this.#run(this.#asking.signal);
  }

  stop() {
    this.#asking?.abort();
    this.stage = null;
  }

  async #run(signal) {
    const tell = (stage) => {
      this.stage = stage;
      document.dispatchEvent(new Event(stage ? "surveying" : "surveyed"));
    };
    try {
      tell("Uploading");
      const request = { task: this.task, files: modelFiles(this.which), options: [] };
      const { id } = await submit(request, signal, (share) => tell(`Uploading, ${percent(share)}`));
      signal.addEventListener("abort", () => this.stage && discard(id).catch(() => {}));
      const job = await follow(id, signal, (news) => news && tell(stageOf(news)));
      if (job.error) throw new Problem(job.error);
      this.answer = job[this.field];
      inTab.set(`${this.task} ${this.which}`, { identity: this.#identity, answer: this.answer });
    } catch (problem) {
      if (signal.aborted) return;
      this.problem = problem;
    }
    tell(null);
  }
}

export const contents = { model: new Question("inspect", "inspection", "model"), other: new Question("inspect", "inspection", "other") };
export const whereItRuns = new Question("check", "check", "model");
const ALL = [...Object.values(contents), whereItRuns];

export function survey() {
  for (const question of ALL) question.review();
  for (const question of Object.values(contents)) if (question.isOpen) question.ask();
  checkUnasked();
}

/** A large model takes long to upload again and to run everywhere, so there the user decides. */
export function checkUnasked() {
  if (whereItRuns.isOpen && contents.model.answer?.bytes <= MOST_BYTES_UNASKED) whereItRuns.ask();
}

/** The user's own job must not wait for a worker that the check holds. */
export function giveWay() {
  if (!whereItRuns.stage) return;
  whereItRuns.stop();
  document.dispatchEvent(new Event("surveying"));
}

window.addEventListener("pagehide", () => ALL.forEach((question) => question.stop()));
window.addEventListener("pageshow", (event) => event.persisted && survey());
