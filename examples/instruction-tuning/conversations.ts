// Reads conversations from JSON Lines or a JSON array, in the three forms that instruction data sets have.
import { readText } from '../support/text-file';

/** A turn of a conversation. */
export interface Message {
  role: string;
  content: string;
}

const FORMS = '{ messages: [{ role, content }] }, { prompt, completion } or { instruction, input, output }';

const isText = (value: unknown): value is string => typeof value === 'string' && value.trim() !== '';

function conversationOf(given: unknown): { messages: Message[] } {
  const record = Object(given) as Record<string, unknown>;
  const { prompt, completion, instruction, input, output } = record;
  const messages = record.messages ?? [
    { role: 'user', content: prompt ?? (instruction && [instruction, input].filter(isText).join('\n\n')) },
    { role: 'assistant', content: completion ?? output },
  ];
  const isMessage = (message: Partial<Message> | null): message is Message =>
    isText(message?.role) && isText(message.content);
  if (!Array.isArray(messages) || !messages.every(isMessage))
    throw new Error(`expected ${FORMS}, with no empty text.`);
  if (messages.slice(1).some(({ role }) => role === 'assistant')) return { messages };
  throw new Error("no message with the role 'assistant' answers another.");
}

/** What `read` gives. A fault is told with its `place`. */
function at<T>(place: string, read: () => T): T {
  try {
    return read();
  } catch (cause) {
    const isSyntax = cause instanceof SyntaxError;
    const fault = `${isSyntax ? 'this is not JSON. ' : ''}${(cause as Error).message}`;
    throw new Error(`${place}: ${fault}`, { cause });
  }
}

/** The conversations of `file`, which has one on each line that is not blank, or all in one array. */
export async function readConversations(file: string, encoding?: string): Promise<{ messages: Message[] }[]> {
  const text = await readText(file, encoding);
  if (text.trimStart().startsWith('[')) {
    const records = at(file, () => JSON.parse(text) as unknown[]);
    return records.map((record, index) => at(`${file}, record ${index + 1}`, () => conversationOf(record)));
  }
  return text
    .split('\n')
    .flatMap((line, index) =>
      line.trim() ? at(`${file}, line ${index + 1}`, () => conversationOf(JSON.parse(line))) : [],
    );
}
