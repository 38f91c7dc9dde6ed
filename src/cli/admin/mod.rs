//! Runs the commands that use the admin API of a running service.
//!
//! A parsed command comes in, and is sent as an HTTP request. The answer goes out as tables, or
//! with `--json` as it came.

mod args;
mod backup;
mod connection;
mod refusals;
mod tables;
mod transfer;
mod usage;

use std::{io, process::ExitCode};

use clap::ValueEnum;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

pub use self::args::AdminCommand;
use self::{
    args::{
        BlockArgs, BlockTarget, KeyArgs, KeyCommand, ResetArgs, Subcommands, TenantCommand,
        WithService,
    },
    connection::{AdminClient, ServiceArgs},
};
use super::print;
use crate::{
    directory::rows::ExportFormat,
    policy::{Selector, parse_day, parse_key},
};

impl BlockTarget {
    fn body(&self, length: Option<&str>) -> Value {
        let Self { client, tier, endpoint, why } = self;
        json!({ "client": client, "tier": tier, "endpoint": endpoint, "for": length, "reason": why.reason })
    }
}

impl KeyArgs {
    fn body(&self) -> anyhow::Result<Value> {
        let key = if self.key == "-" { io::read_to_string(io::stdin())? } else { self.key.clone() };
        Ok(json!({ "key": parse_key(key.trim())?.to_string(), "reason": self.why.reason }))
    }
}

/// Gives a choice as it is typed, which is also how the admin API takes it.
fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// Makes one request, and prints its answer.
async fn print_answer(
    args: &ServiceArgs,
    request: impl FnOnce(&AdminClient) -> RequestBuilder,
    as_text: impl FnOnce(&Value) -> String,
) -> anyhow::Result<()> {
    let service = AdminClient::new(args)?;
    let answer = service.fetch_json(request(&service)).await?;
    print(args.json, &answer, &as_text(&answer))
}

/// Makes a GET request, and prints its answer.
async fn view(
    args: &ServiceArgs,
    path: &[&str],
    query: Value,
    as_text: impl FnOnce(&Value) -> String,
) -> anyhow::Result<()> {
    print_answer(
        args,
        |service| service.request(Method::GET, path).query(&without_nulls(query)),
        as_text,
    )
    .await
}

/// Makes a change, and prints what holds afterwards.
async fn change(
    args: &ServiceArgs,
    method: Method,
    path: &[&str],
    body: Value,
) -> anyhow::Result<()> {
    let request = |service: &AdminClient| match method {
        Method::DELETE => service.request(method, path).query(&body),
        _ => service.request(method, path).json(&body),
    };
    let as_text = |changes: &Value| {
        if !args.json {
            eprint!("{}", tables::warnings(changes));
        }
        tables::changes(changes)
    };
    print_answer(args, request, as_text).await
}

async fn doctor(args: &ServiceArgs) -> anyhow::Result<ExitCode> {
    let service = AdminClient::new(args)?;
    let answer = service.fetch_json(service.request(Method::GET, &["doctor"])).await?;
    print(args.json, &answer, &tables::doctor(&answer))?;
    Ok(if answer["has_fault"] == false { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub async fn run(command: AdminCommand) -> anyhow::Result<ExitCode> {
    match command {
        AdminCommand::Tenant(Subcommands { command, service }) => tenant(command, &service).await?,
        AdminCommand::Key(Subcommands {
            command: KeyCommand::Add { tenant, key, attributes },
            service,
        }) => {
            let mut body = key.body()?;
            body["attributes"] = joined(&attributes).into();
            change(&service, Method::POST, &["tenants", &tenant, "keys"], without_nulls(body))
                .await?;
        }
        AdminCommand::Key(Subcommands { command: KeyCommand::Revoke(key), service }) => {
            change(&service, Method::POST, &["keys", "revoke"], key.body()?).await?;
        }
        AdminCommand::Override(WithService { args, service }) => {
            let (path, value) = args.path_and_value().unwrap_or_else(|error| error.exit());
            // Reading the selector here means that only a secret's hash is sent.
            let selector = joined(&args.r#where).as_deref().map(Selector::parse).transpose()?;
            let body = json!({
                "value": value,
                "where": selector.map(|selector| selector.to_string()),
                "for": args.r#for,
                "self_service": args.self_service.then_some(true),
                "reason": args.why.reason,
            });
            let method = if args.end { Method::DELETE } else { Method::PUT };
            change(&service, method, &path, without_nulls(body)).await?;
        }
        AdminCommand::Credit(WithService { args, service }) => {
            let path = ["tenants", &args.tenant, "credits", &args.limit];
            let body = json!({ "amount": args.amount, "id": args.id, "reason": args.why.reason });
            change(&service, Method::POST, &path, body).await?;
        }
        AdminCommand::Block(WithService { args: BlockArgs { target, r#for }, service }) => {
            change(&service, Method::POST, &["block"], target.body(r#for.as_deref())).await?;
        }
        AdminCommand::Unblock(WithService { args, service }) => {
            let mut body = args.target.body(None);
            if args.keep_endpoints {
                body["keep_endpoints"] = true.into();
            }
            change(&service, Method::POST, &["unblock"], body).await?;
        }
        AdminCommand::Reset(WithService { args: ResetArgs { client, limit, why }, service }) => {
            let body = json!({ "limit": limit, "reason": why.reason });
            change(&service, Method::POST, &["clients", &client, "reset"], body).await?;
        }
        AdminCommand::Top(WithService { args, service }) => {
            let (list, window) = (name_of(&args.list), name_of(&args.window));
            let query = json!({ "list": list, "window": window, "count": args.count.count });
            view(&service, &["top"], query, |rows| tables::top(rows, args.list)).await?;
        }
        AdminCommand::Refusals(WithService { args, service }) => {
            refusals::run(args, &service).await?
        }
        AdminCommand::Usage(WithService { args, service }) => usage::run(args, &service).await?,
        AdminCommand::Exceptions(WithService { args, service }) => {
            let query = json!({ "search": args.search, "count": args.count.count });
            view(&service, &["exceptions"], query, tables::exceptions).await?;
        }
        AdminCommand::Audit(WithService { args, service }) => {
            let query = json!({ "subject": args.subject, "search": args.search, "count": args.count.count });
            view(&service, &["audit"], query, tables::audit).await?;
        }
        AdminCommand::Backup(WithService { args, service }) => {
            backup::back_up(&args, &service).await?
        }
        AdminCommand::Restore(WithService { args, service }) => {
            backup::restore(&args, &service).await?
        }
        AdminCommand::Doctor(args) => return doctor(&args).await,
        AdminCommand::Console(args) => {
            let link = AdminClient::new(&args)?.console_link();
            print(args.json, &json!({ "link": link }), &link)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Joins the values of a flag that may be repeated, if it has any.
fn joined(pairs: &[String]) -> Option<String> {
    (!pairs.is_empty()).then(|| pairs.join(","))
}

fn without_nulls(mut query: Value) -> Value {
    query.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    query
}

async fn tenant(command: TenantCommand, args: &ServiceArgs) -> anyhow::Result<()> {
    match command {
        TenantCommand::Set { name, tier, timezone, cycle_day, why } => {
            let mut body = json!({ "reason": why.reason });
            let or_null = |text: String| if text.is_empty() { Value::Null } else { text.into() };
            if let Some(tier) = tier {
                body["tier"] = or_null(tier);
            }
            if let Some(zone) = timezone {
                body["timezone"] = or_null(zone);
            }
            if let Some(day) = cycle_day {
                body["cycle_day"] =
                    if day.is_empty() { Value::Null } else { parse_day(&day)?.into() };
            }
            change(args, Method::PATCH, &["tenants", &name], body).await
        }
        TenantCommand::Show { name, tier, count } => {
            let query = json!({ "tier": tier, "count": count });
            view(args, &["clients", &name], query, tables::client).await
        }
        TenantCommand::List { search, tier } => {
            let service = AdminClient::new(args)?;
            let query = json!({ "search": search, "tier": tier, "count": u32::MAX });
            let request = service.request(Method::GET, &["tenants"]).query(&without_nulls(query));
            let tenants = service.fetch_json(request).await?["tenants"].take();
            print(args.json, &tenants, &tables::tenants(&tenants))
        }
        TenantCommand::Remove { name, why } => {
            change(args, Method::DELETE, &["tenants", &name], json!({ "reason": why.reason })).await
        }
        TenantCommand::Import { file, why } => transfer::import(args, &file, &why.reason).await,
        TenantCommand::Export => {
            let format = if args.json { ExportFormat::Jsonl } else { ExportFormat::Csv };
            transfer::export(args, &name_of(&format)).await
        }
    }
}
