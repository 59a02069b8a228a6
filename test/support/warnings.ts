// Collects Fulmen's warnings in place of printing them.

/** Gives the list of the messages that were warned of during the current test. */
export function useWarnings(): string[] {
  const messages: string[] = [];
  let spy: jest.SpyInstance;
  beforeEach(() => {
    messages.length = 0;
    spy = jest
      .spyOn(process, 'emitWarning')
      .mockImplementation((message) => void messages.push(String(message)));
  });
  afterEach(() => spy.mockRestore());
  return messages;
}
