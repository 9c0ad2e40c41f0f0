// Memory from slotfs, in every conversation. `slotfs setup --remove` takes this file out.
import { execFile } from "node:child_process"

const { command, quickCommand, folders } = SETTINGS
const AT_A_CALL = ["tool", "result", "failure"]
const HOOKED_TOOLS = ["read", "edit", "multiedit", "write", "patch", "apply_patch", "bash"]
// Its requests for a title or a summary have only this to be known by.
const ASIDE = /^You are (a title generator|[^\n]{0,80}summariz)/

export const Slotfs = async ({ client, directory }) => {
  const contexts = new Map()
  const parents = new Map()
  const compactions = new Map()
  const conversationOf = (id) => (parents.has(id) ? conversationOf(parents.get(id)) : id)

  // It never rejects: an exception here would fail the user's turn.
  const hook = (moment, id, fields) =>
    new Promise((done) => {
      const line = AT_A_CALL.includes(moment) ? quickCommand : command
      const child = execFile("sh", ["-c", line, moment], { timeout: 5000 }, (_, output) => done(output))
      const given = { session_id: conversationOf(id), agent_id: parents.has(id) ? id : undefined, cwd: directory, ...fields }
      child.stdin.on("error", () => {}).end(JSON.stringify(given))
    })
      .then((output) => {
        const { context, passages, notice } = JSON.parse(output)
        if (context) contexts.set(id, context)
        if (notice) client.tui.showToast({ body: { message: notice, variant: "info" } }).catch(() => {})
        return passages
      })
      .catch(() => {})

  return {
    config: async (config) => {
      const rules = (config.permission ??= {}).external_directory ?? {}
      const ours = Object.fromEntries(folders.map((folder) => [`${folder}/*`, "allow"]))
      if (folders.length) config.permission.external_directory = { ...(typeof rules == "string" ? { "*": rules } : rules), ...ours }
    },
    event: async ({ event: { type, properties } }) => {
      if (type == "session.created" && properties.info.parentID) parents.set(properties.info.id, properties.info.parentID)
      const id = properties?.sessionID
      if (!contexts.has(id) || parents.has(id)) return
      if (type == "session.idle") await hook("turn", id)
      if (type == "session.compacted") compactions.set(id, hook("start", id, { source: "compact" }))
    },
    "chat.message": async ({ sessionID }, { message, parts }) => {
      await compactions.get(sessionID)
      if (parents.has(sessionID)) return void (await hook("subagent", sessionID))
      const prompt = parts.filter((part) => part.type == "text" && !part.synthetic).map((part) => part.text).join("\n")
      const source = contexts.has(sessionID) ? undefined : "reload"
      contexts.set(sessionID, contexts.get(sessionID))
      const text = await hook("prompt", sessionID, { prompt, source })
      const id = `prt_${message.id.slice(4)}`
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true })
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      await compactions.get(sessionID) // It does not wait for an event's handler, and may go on at once.
      // In the first, since some backends refuse a second system message.
      const context = contexts.get(sessionID)
      if (context && !ASIDE.test(system[0] ?? "")) system[0] = system[0] ? `${system[0]}\n\n${context}` : context
    },
    "shell.env": async ({ sessionID }, { env }) => {
      if (sessionID) env.SLOTFS_CONVERSATION = conversationOf(sessionID)
    },
    // One server may hold several projects, so a call that reaches memory says whose it is.
    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      const id = conversationOf(sessionID)
      if (tool.startsWith("slotfs_")) args.slotfs_conversation = id
      else if (tool != "bash" && folders.some((folder) => JSON.stringify(args).includes(folder))) await hook("tool", id)
    },
    "tool.execute.after": async ({ tool, sessionID, args }, result) => {
      if (!HOOKED_TOOLS.includes(tool) || typeof result?.output != "string") return
      const fields = { tool_name: tool, tool_input: args, tool_response: tool == "bash" ? result.output : undefined }
      const text = await hook(result.metadata?.exit ? "failure" : "result", sessionID, fields)
      if (text) result.output += `\n\n<system-reminder>\n${text.replaceAll("</", "<\\/")}</system-reminder>`
    },
  }
}
