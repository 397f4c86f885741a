use super::*;

fn import(text: &str) -> Import {
    parse(text).unwrap_or_else(|error| panic!("{error} in {text}"))
}

fn one(entry: &str) -> Import {
    import(&format!(r#"{{"mcpServers": {{"notes": {entry}}}}}"#))
}

fn error(text: &str) -> String {
    parse(text).expect_err(text).to_string()
}

fn stdio(words: &[&str], env: &[(&str, &str)]) -> Transport {
    Transport::Stdio {
        command: words[0].into(),
        args: words[1..].iter().map(|&word| word.into()).collect(),
        env: env.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        cwd: None,
    }
}

#[test]
fn every_client_s_layout_gives_the_same_server() {
    let entry = r#"{"command": "npx", "args": ["-y", "notes"], "env": {"PORT": "80"}}"#;
    let expected = Import {
        servers: vec![Server {
            name: "notes".into(),
            transport: stdio(&["npx", "-y", "notes"], &[("PORT", "80")]),
            disabled: false,
            disabled_tools: Vec::new(),
        }],
        notes: Vec::new(),
    };
    for layout in [
        r#"{"mcpServers": {"notes": ENTRY}, "globalShortcut": ""}"#,
        "\u{feff}{\r\n// Mine\r\n\"servers\": {\r\n/* one */ \"notes\": ENTRY,\r\n},\r\n}\r\n",
        r#"{"editor.tabSize": 2, "mcp": {"inputs": [], "servers": {"notes": ENTRY}}}"#,
        r#"{"folders": [], "settings": {"mcp": {"servers": {"notes": ENTRY}}}}"#,
        r#"{"customizations": {"vscode": {"mcp": {"servers": {"notes": ENTRY}}}}}"#,
        r#"{"context_servers": {"notes": ENTRY}}"#,
        r#"{"amp.mcpServers": {"notes": ENTRY}}"#,
        r#"{"notes": ENTRY}"#,
        r#"{"mcpservers": {"_comment": "mine", "notes": {"transport": ENTRY}}}"#,
        r#"{"context_servers": {"notes": {"settings": {},
            "command": {"path": "npx", "args": ["-y", "notes"], "env": {"PORT": "80"}}}}}"#,
        r#"{"mcp": {"notes": {"type": "local", "command": ["npx", "-y", "notes"],
            "environment": {"PORT": "80"}, "enabled": true}}}"#,
        r#"{"mcpServers": [{"name": "notes", "command": "npx -y notes", "env": {"PORT": 80}}]}"#,
        r#"{"mcpServers": {"notes": {"type": "stdio", "command": "npx", "args": ["-y", "notes"],
            "env": {"PORT": 80, "UNSET": null}, "url": "", "cwd": null, "tools": ["*"],
            "autoApprove": ["search"], "timeout": 60, "disabled": false}}}"#,
    ] {
        assert_eq!(import(&layout.replace("ENTRY", entry)), expected, "{layout}");
    }
}

#[test]
fn every_spelling_of_an_http_server_is_read() {
    let headers = BTreeMap::from([("Authorization".into(), "Bearer ${TOKEN}".into())]);
    let expected = Transport::Http { url: "https://example.com/mcp".into(), headers };
    for (fields, token) in [
        (r#""type": "http", "url""#, "${TOKEN}"),
        (r#""type": "streamableHttp", "url""#, "${env:TOKEN}"),
        (r#""type": "streamable-http", "command": "", "url""#, "${env:TOKEN}"),
        (r#""type": "remote", "url""#, "{env:TOKEN}"),
        (r#""type": "sse", "url""#, "${TOKEN}"),
        (r#""serverUrl""#, "${env:TOKEN}"),
        (r#""httpUrl""#, "$TOKEN"),
    ] {
        let headers = format!(r#""headers": {{"Authorization": "Bearer {token}"}}"#);
        let entry = format!(r#"{{{fields}: "https://example.com/mcp", {headers}}}"#);
        assert_eq!(one(&entry).servers[0].transport, expected, "{entry}");
    }
}

#[test]
fn what_was_switched_off_stays_off() {
    for off in [r#""disabled": true"#, r#""disabled": "True""#, r#""enabled": false"#] {
        assert!(one(&format!(r#"{{"command": "a", {off}}}"#)).servers[0].disabled, "{off}");
    }
    let tools = one(r#"{"command": "a", "disabledTools": ["x"], "excludeTools": ["y"]}"#);
    assert_eq!(tools.servers[0].disabled_tools, ["x", "y"]);

    let lists = import(
        r#"{"mcp": {"allowed": ["c", "b"], "excluded": ["b"]},
            "mcpServers": {"c": {"command": "x"}, "b": {"command": "x"}, "a": {"command": "x"}},
            "projects": {"/p": {"mcpServers": {"c": {"command": "y"}, "d": {"command": "y"}}}}}"#,
    );
    let states =
        Vec::from_iter(lists.servers.iter().map(|server| (&*server.name, server.disabled)));
    assert_eq!(states, [("c", false), ("b", true), ("a", true), ("d", true)]);
    assert_eq!(lists.notes[0], "server `c`: the one in /p is left out: the name is taken");

    let project = import(r#"{"projects": {"/p": {"mcpServers": {"d": {"command": "y"}}}}}"#);
    assert!(project.servers[0].disabled);
}

#[test]
fn variables_mean_what_they_meant_to_the_client() {
    let lookup = |name: &str| match name {
        "HOME" => Some("/home/u".into()),
        "workspaceFolder" => Some("/srv/app".into()),
        "workspaceFolderBasename" => Some("app".into()),
        "A" => Some("${B}".into()),
        "MCP_API_KEY" => Some("k".into()),
        _ => None,
    };
    for (arg, expected) in [
        ("${workspaceFolder}${/}src", "/srv/app/src"),
        ("${workspaceFolderBasename}", "app"),
        ("${userHome}/x", "/home/u/x"),
        ("${env:A}${A}", "${B}${B}"),
        ("${UNSET:-http://a/b}", "http://a/b"),
        ("--key=${input:api-key}", "--key=k"),
        ("$${A}", "$${B}"),
        ("Authorization:${OWN}", "Authorization:${OWN}"),
        ("{a} ${1} ${x%y} $A ${", "{a} ${1} ${x%y} $A ${"),
    ] {
        let entry = format!(r#"{{"command": "x", "args": ["{arg}"], "env": {{"OWN": "1"}}}}"#);
        let Transport::Stdio { args, .. } = &one(&entry).servers[0].transport else { panic!() };
        assert_eq!(expand(&args[0], lookup).unwrap(), expected, "{arg}");
    }
    let unset = expand("${UNSET}", lookup).unwrap_err();
    assert_eq!(unset.to_string(), "the environment variable UNSET is not set");
}

#[test]
fn a_path_keeps_its_spaces() {
    for path in [r"C:\Program Files\nodejs\node.exe", "/Applications/My App/server"] {
        let entry = serde_json::json!({"command": path}).to_string();
        assert_eq!(one(&entry).servers[0].transport, stdio(&[path], &[]));
    }
}

#[test]
fn nothing_is_dropped_without_a_note() {
    for (entry, servers, note) in [
        (r#"{"type": "ws", "url": "wss://example.com"}"#, 0, "left out: only stdio and HTTP"),
        (r#"{"source": "extension", "settings": {}}"#, 0, "left out: an editor's extension"),
        (r#"{"disabled": true}"#, 0, "left out: it is disabled"),
        (r#"{"command": "x", "envFile": ".env"}"#, 1, "`envFile` is not read"),
        (r#"{"command": "x", "includeTools": ["a"]}"#, 1, "approve only those"),
        (r#"{"command": "x", "env": {"K": "${input:key}"}}"#, 1, "set MCP_KEY in the environment"),
    ] {
        let import = one(entry);
        assert_eq!((import.servers.len(), import.notes.len()), (servers, 1), "{entry}");
        assert!(import.notes[0].contains(note), "{:?}", import.notes);
    }
}

#[test]
fn errors_name_the_server_the_line_and_the_cause() {
    for (entry, cause) in [
        ("{}", "it needs a `command` or a `url`"),
        (r#"{"command": "x", "url": "http://a"}"#, "it has both `command` and a URL; remove one"),
        (r#"{"command": "x", "args": "-y z"}"#, "`args` must be a list, in [brackets]"),
        (r#"{"command": "x", "command": "y"}"#, "`command` is given twice; keep one"),
        (r#"{"command": "x", "env": {"A": "1", "A": "2"}}"#, "`A` is given twice; keep one"),
        (r#"{"command": "x", "disabled": "maybe"}"#, "`disabled` must be true or false"),
        (r#"{"command": "sh -c 'a b'"}"#, "`command` needs a shell; move its words to `args`"),
        (r#"{"url": "example.com"}"#, "the URL must start with http:// or https://"),
        (r#"{"command": "x"}, "a\u001b": {"command": "y"}"#, "the name is used twice; rename one"),
    ] {
        let text = format!("{{\"servers\":\n{{\"a\\u001b\": {entry}}}}}");
        assert_eq!(error(&text), format!("server `a⟦U+001B⟧`, line 2: {cause}"));
    }
    for empty in ["", "[]", "{}", r#"{"mcpServers": {}}"#] {
        assert!(error(empty).starts_with("no servers are listed"));
    }
    assert!(error("{\n\"servers\": {\"a\" 1}}").contains("line 2"));
    assert!(error(&"[".repeat(100_000)).starts_with("not valid JSON"));
}

#[test]
fn a_file_belongs_to_its_project_unless_it_is_the_user_s_own() {
    let project = |file: &'static str| project_of(file.as_ref(), Some("/h".as_ref()));
    for file in ["/h/p/.vscode/mcp.json", "/h/p/.codex/config.toml", "/h/p/.mcp.json"] {
        assert_eq!(project(file), Some("/h/p".as_ref()));
    }
    for file in
        ["/h/.cursor/mcp.json", "/h/.claude.json", "/h/.mcp.json", "/h/Library/Claude/config.json"]
    {
        assert_eq!(project(file), None);
    }
}

#[test]
fn codex_s_file_gives_its_servers_with_their_text_as_it_is() {
    let text = r#"
        model = "any"
        [mcp_servers.notes]
        command = "npx"
        args = ["${A}"]
        env_vars = ["PASSED"]
        cwd = "tools"
        env.PORT = "80"
        [mcp_servers.figma]
        url = "https://example.com/mcp"
        bearer_token_env_var = "TOKEN"
        env_http_headers = { X-Team = "TEAM" }
        enabled = false
        disabled_tools = ["erase"]
    "#;
    let import = parse_toml(text).unwrap();
    assert_eq!(parse_toml(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(), import);
    let [notes, figma] = &import.servers[..] else { panic!("{import:?}") };
    let mut expected = stdio(&["npx", "$${A}"], &[("PASSED", "${PASSED?}"), ("PORT", "80")]);
    if let Transport::Stdio { cwd, .. } = &mut expected {
        *cwd = Some("${workspaceFolder}/tools".into());
    }
    assert_eq!(notes.transport, expected);
    let headers = [("Authorization", "Bearer ${TOKEN}"), ("X-Team", "${TEAM?}")];
    let headers = headers.map(|(name, value)| (name.into(), value.into())).into();
    assert_eq!(figma.transport, Transport::Http { url: "https://example.com/mcp".into(), headers });
    assert!(figma.disabled && figma.disabled_tools == ["erase"]);
}

#[test]
fn an_error_in_codex_s_file_names_its_line_and_quotes_no_value() {
    for (entry, cause) in [
        ("command = 'a'\nargs = 'hush'", "line 3: expected a sequence"),
        ("args = []", "server `a`, line 1: it needs a `command` or a `url`"),
        ("command = hush", "line 2: expected literal string"),
    ] {
        assert_eq!(
            parse_toml(&format!("[mcp_servers.a]\n{entry}")).unwrap_err().to_string(),
            cause
        );
    }
}
