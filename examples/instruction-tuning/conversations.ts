// Reads conversations from JSON Lines, in the three forms that instruction data sets have.
import { readText } from '../support/text-file';

/** A turn of a conversation. */
export interface Message {
  role: string;
  content: string;
}

const FORMS = '{ messages: [{ role, content }] }, { prompt, completion } or { instruction, input, output }';

const isText = (value: unknown): value is string => typeof value === 'string' && value.trim() !== '';

function messagesOf(record: Record<string, unknown>): Message[] {
  const { prompt, completion, instruction, input, output } = record;
  const messages = record.messages ?? [
    { role: 'user', content: prompt ?? (instruction && [instruction, input].filter(isText).join('\n\n')) },
    { role: 'assistant', content: completion ?? output },
  ];
  const isMessage = (message: Partial<Message> | null): message is Message =>
    isText(message?.role) && isText(message.content);
  if (!Array.isArray(messages) || !messages.every(isMessage))
    throw new Error(`expected ${FORMS}, with no empty text.`);
  if (messages.slice(1).some(({ role }) => role === 'assistant')) return messages;
  throw new Error("no message with the role 'assistant' answers another.");
}

/** The conversation on each line of `file` that is not blank. */
export async function readConversations(file: string, encoding?: string): Promise<{ messages: Message[] }[]> {
  return (await readText(file, encoding)).split('\n').flatMap((line, index) => {
    try {
      return line.trim() ? { messages: messagesOf(Object(JSON.parse(line)) as Record<string, unknown>) } : [];
    } catch (cause) {
      const fault =
        cause instanceof SyntaxError
          ? 'this is not JSON. Put one whole record on each line.'
          : (cause as Error).message;
      throw new Error(`${file}, line ${index + 1}: ${fault}`, { cause });
    }
  });
}
