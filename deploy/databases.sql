-- Run once, when PostgreSQL's volume is new. The database `temporal` exists already.
\getenv password EDGEREF_DATABASE_PASSWORD
CREATE ROLE edgeref LOGIN PASSWORD :'password';
CREATE DATABASE edgeref OWNER edgeref;
CREATE DATABASE temporal_visibility;
