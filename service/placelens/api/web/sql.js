// Quotes users' text for an SQL condition.

/** @param {string} name */
export const quoteIdentifier = (name) => `"${name.replaceAll('"', '""')}"`;

/** @param {string} text */
export const quoteText = (text) => `'${text.replaceAll("'", "''")}'`;
