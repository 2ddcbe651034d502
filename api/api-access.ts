/** How an agent says that it cannot follow the API server, and so knows nothing of its works' objects. */

/** The kind, and the name, of the one report. There is none while all is well. */
export const apiAccessKind = "ApiAccess";

/** On a NodeAgent, present only while it is False. */
export const apiAccessCondition = "ApiAccessible";

/** Of a work's conditions that are Unknown because its objects cannot be seen. */
export const notObservedReason = "NotObserved";
