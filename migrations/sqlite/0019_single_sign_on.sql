-- Users who come from an identity provider. Their `password_hash` is empty.

ALTER TABLE users ADD COLUMN provider TEXT;
ALTER TABLE users ADD COLUMN subject TEXT;
ALTER TABLE users ADD COLUMN valid_until BIGINT;
ALTER TABLE users ADD COLUMN next_check_at BIGINT;
-- Set while a node checks the user.
ALTER TABLE users ADD COLUMN claimed_until BIGINT;
-- Since when the provider has refused the user, or has given them no role.
ALTER TABLE users ADD COLUMN refused_at BIGINT;
-- Of no use without the client secret, which is not stored.
ALTER TABLE users ADD COLUMN refresh_token TEXT;
CREATE UNIQUE INDEX users_by_subject ON users (provider, subject);
