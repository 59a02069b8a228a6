// Collects what is published through node:diagnostics_channel.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';

/** Gives the list of the messages on the channel `name` during the current test. */
export function useChannel<Message>(name: string): Message[] {
  const messages: Message[] = [];
  const listener = (message: unknown): void => void messages.push(message as Message);
  beforeEach(() => {
    messages.length = 0;
    subscribe(name, listener);
  });
  afterEach(() => void unsubscribe(name, listener));
  return messages;
}
