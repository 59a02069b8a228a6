// Runs before each test file.

// In a terminal, jest sets this for its workers. The programs that tests start would then colour what they print.
delete process.env.FORCE_COLOR;
