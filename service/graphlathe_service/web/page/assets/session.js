// Signing in and out, on a server that has a token.

import { byId } from "./dom.js";
import { ask } from "./server.js";
import { forgetEverything } from "./storage.js";

export const isSignedIn = () => byId("login").hidden;

function show(signedIn) {
  byId("login").hidden = signedIn;
  byId("work").hidden = byId("sign-out").hidden = !signedIn;
  document.dispatchEvent(new Event(signedIn ? "signedin" : "signedout"));
  if (!signedIn) byId("token").focus();
}

function note(text, className = "failed") {
  Object.assign(byId("login-note"), { textContent: text, className });
}

byId("login").onsubmit = async (event) => {
  event.preventDefault();
  const bytes = String.fromCharCode(...new TextEncoder().encode(byId("token").value.trim()));
  try {
    await ask("/session", { method: "POST", headers: { Authorization: `Bearer ${bytes}` } });
  } catch (problem) {
    byId("token").select();
    if (problem.status === 401) return note("That token is wrong. Whoever runs this server has set it as GRAPHLATHE_TOKEN.");
    return note(`The token was not checked: ${problem.detail}. Try again in a moment.`);
  }
  byId("token").value = "";
  byId("work").hidden = false;
  byId("files").focus();
  show(true);
};

// The next person at this browser must find neither the model nor the jobs.
byId("sign-out").onclick = async () => {
  try {
    await ask("/session", { method: "DELETE" });
  } catch (problem) {
    if (problem.status !== 401) return (byId("sign-out").textContent = "The server did not answer. Sign out again");
  }
  await forgetEverything();
  history.replaceState(null, "", location.pathname);
  location.reload();
};

document.addEventListener("unauthorized", () => {
  if (!isSignedIn()) return;
  note("Your sign-in has ended. Enter the token again to go on where you were.", "warned");
  show(false);
});
