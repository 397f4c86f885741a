// The page of an approver who has no gateway.

import { approvals, pollApprovals } from "./approvals.js";
import { start } from "./frame.js";

start({ command: "sealwire approvals ui", poll: pollApprovals, views: { approvals } });
