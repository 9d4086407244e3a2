"""The one migration, from layout 1 to layout 2. It is imported only when a store needs it.

Layout 1 kept what waits in three places: `elsai_mail`, `elsai_inbox` and the column `cancel`. Used keys, and
which runs were a server's, showed only in events. All of that becomes orders and plans.
No event is rewritten. Each database's own part is the module `migration` in its package.

- Messages and labels still wait, and count as having come at the migration.
- Queued prompts, retries, answers and cancels run in the same order, but for one that its log has taken.
- A log with such input but no event is listed from then on, and no session with labels can begin it.
- A cancel that a killed writer never saw ends the invocation when that is resumed.
- Used keys still count once, whatever content comes with them. One whose answers a crash had lost is free.
- A server's or a worker's unfinished runs are due. A script's runs, forks and imports stay where they are.
- A damaged log stays as it is, and holds up no other. Checksums and cursors stay valid.

Of several processes that start at once, one does the work. An idle process of an older release fails at its
next write. On PostgreSQL, the new tables get the owner and the grants of `elsai_logs`.
"""
