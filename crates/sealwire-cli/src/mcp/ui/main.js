// The gateway's page: what it fetches, and its views.

import { drawCalls, drawConfirmations, drawConversations } from "./activity.js";
import { approvals, pollApprovals } from "./approvals.js";
import { currentView, draw, get, start } from "./frame.js";
import { drawReview } from "./review.js";

let activity;
let recent;
/** `{ servers }` or `{ problem }`, once the first survey has ended. */
let review;
let surveyed;
let isSurveying = false;

/** A survey asks every server and may take long, so nothing waits for it. */
async function survey() {
  if (isSurveying || surveyed === activity.revision) return;
  isSurveying = true;
  const { revision } = activity;
  try {
    review = { servers: await get("review") };
    surveyed = revision;
  } catch (error) {
    review = { problem: error.message };
  }
  isSurveying = false;
  draw();
}

async function poll() {
  activity = await get("activity");
  survey();
  await pollApprovals();
  if (currentView() === "calls") recent = await get("calls");
}

const items = () => review?.servers?.flatMap((server) => server.items) ?? [];
const clientOf = (call) => activity.conversations.find((one) => one.id === call.conversation)?.client;

start({
  command: "sealwire mcp ui",
  poll,
  views: {
    waiting: {
      label: "Waiting",
      count: () => activity.confirmations.filter((call) => call.answer === null).length,
      data: () => activity.confirmations.map((call) => ({ ...call, client: clientOf(call) })),
      draw: drawConfirmations,
    },
    review: {
      label: "Review",
      count: () => items().filter((item) => item.attention !== "none").length,
      data: () => review,
      draw: drawReview,
    },
    conversations: { label: "Conversations", data: () => [activity.conversations, activity.ended], draw: drawConversations },
    calls: { label: "Calls", data: () => recent, draw: drawCalls },
    approvals,
  },
});
