// The entry point. Each module binds its own elements when it is imported.

import { startSession } from "./core/session.js";

await startSession();
await import("./core/preferences.js"); // It waits for the project, which all other modules need.
await import("./views.js");
const { resumeOutbox } = await import("./core/outbox.js");
resumeOutbox();
