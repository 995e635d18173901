// If the server goes away while the scripts load, the page loads again once it is back.
const RETRY_MS = 2000;

import("./main.js").catch(() => {
  document.querySelector("main").textContent = "The console has not loaded. It tries again.";
  setInterval(() => fetch("main.js").then((reply) => reply.ok && location.reload(), () => {}), RETRY_MS);
});
