//! The commands that use the admin API.

mod args;
mod connection;
mod tables;
mod transfer;

use std::{io, process::ExitCode};

use clap::ValueEnum;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

pub use self::args::Command;
use self::{
    args::{BlockArgs, KeyArgs, KeyCommand, Nested, ResetArgs, Target, TenantCommand, With},
    connection::{Service, ServiceArgs},
};
use super::print;
use crate::{
    directory::rows::Format,
    policy::{parse_day, parse_key},
};

impl Target {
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

fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// Makes one call, and prints its answer.
async fn report(
    args: &ServiceArgs,
    request: impl FnOnce(&Service) -> RequestBuilder,
    as_text: impl FnOnce(&Value) -> String,
) -> anyhow::Result<()> {
    let service = Service::new(args)?;
    let answer = service.ask(request(&service)).await?;
    print(args.json, &answer, &as_text(&answer))
}

async fn view(
    args: &ServiceArgs,
    path: &[&str],
    query: Value,
    as_text: impl FnOnce(&Value) -> String,
) -> anyhow::Result<()> {
    report(args, |it| it.request(Method::GET, path).query(&without_nulls(query)), as_text).await
}

async fn change(
    args: &ServiceArgs,
    method: Method,
    path: &[&str],
    body: Value,
) -> anyhow::Result<()> {
    let request = |service: &Service| match method {
        Method::DELETE => service.request(method, path).query(&body),
        _ => service.request(method, path).json(&body),
    };
    let as_text = |changes: &Value| {
        if !args.json {
            eprint!("{}", tables::warnings(changes));
        }
        tables::changes(changes)
    };
    report(args, request, as_text).await
}

async fn doctor(args: &ServiceArgs) -> anyhow::Result<ExitCode> {
    let service = Service::new(args)?;
    let answer = service.ask(service.request(Method::GET, &["doctor"])).await?;
    print(args.json, &answer, &tables::doctor(&answer))?;
    Ok(if answer["has_fault"] == false { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Tenant(Nested { command, service }) => tenant(command, &service).await?,
        Command::Key(Nested { command: KeyCommand::Add { tenant, key }, service }) => {
            change(&service, Method::POST, &["tenants", &tenant, "keys"], key.body()?).await?;
        }
        Command::Key(Nested { command: KeyCommand::Revoke(key), service }) => {
            change(&service, Method::POST, &["keys", "revoke"], key.body()?).await?;
        }
        Command::Override(With { args, service }) => {
            let path = ["tenants", &args.tenant, "overrides", &args.limit];
            let reason = args.why.reason;
            if args.end {
                change(&service, Method::DELETE, &path, json!({ "reason": reason })).await?;
            } else {
                let body = json!({ "value": args.value, "for": args.r#for, "reason": reason });
                change(&service, Method::PUT, &path, body).await?;
            }
        }
        Command::Block(With { args: BlockArgs { target, r#for }, service }) => {
            change(&service, Method::POST, &["block"], target.body(r#for.as_deref())).await?;
        }
        Command::Unblock(With { args, service }) => {
            let mut body = args.target.body(None);
            if args.keep_endpoints {
                body["keep_endpoints"] = true.into();
            }
            change(&service, Method::POST, &["unblock"], body).await?;
        }
        Command::Reset(With { args: ResetArgs { client, limit, why }, service }) => {
            let body = json!({ "limit": limit, "reason": why.reason });
            change(&service, Method::POST, &["clients", &client, "reset"], body).await?;
        }
        Command::Top(With { args, service }) => {
            let (list, window) = (name_of(&args.list), name_of(&args.window));
            let query = json!({ "list": list, "window": window, "count": args.count.count });
            view(&service, &["top"], query, |rows| tables::top(rows, args.list)).await?;
        }
        Command::Exceptions(With { args, service }) => {
            let query = json!({ "search": args.search, "count": args.count.count });
            view(&service, &["exceptions"], query, tables::exceptions).await?;
        }
        Command::Audit(With { args, service }) => {
            let query = json!({ "subject": args.subject, "search": args.search, "count": args.count.count });
            view(&service, &["audit"], query, tables::audit).await?;
        }
        Command::Doctor(args) => return doctor(&args).await,
        Command::Console(args) => {
            let link = Service::new(&args)?.console_link();
            print(args.json, &json!({ "link": link }), &link)?;
        }
    }
    Ok(ExitCode::SUCCESS)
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
            let day = cycle_day.map(|day| {
                if day.is_empty() { Ok(Value::Null) } else { parse_day(&day).map(Into::into) }
            });
            let settings = [
                ("tier", tier.map(or_null)),
                ("timezone", timezone.map(or_null)),
                ("cycle_day", day.transpose()?),
            ];
            settings
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?)))
                .for_each(|(name, value)| body[name] = value);
            change(args, Method::PATCH, &["tenants", &name], body).await
        }
        TenantCommand::Show { name, tier } => {
            view(args, &["clients", &name], json!({ "tier": tier }), tables::client).await
        }
        TenantCommand::List { search, tier } => {
            let service = Service::new(args)?;
            let query = json!({ "search": search, "tier": tier, "count": u32::MAX });
            let request = service.request(Method::GET, &["tenants"]).query(&without_nulls(query));
            let tenants = service.ask(request).await?["tenants"].take();
            print(args.json, &tenants, &tables::tenants(&tenants))
        }
        TenantCommand::Remove { name, why } => {
            change(args, Method::DELETE, &["tenants", &name], json!({ "reason": why.reason })).await
        }
        TenantCommand::Import { file, why } => transfer::import(args, &file, &why.reason).await,
        TenantCommand::Export => {
            transfer::export(args, &name_of(if args.json { &Format::Jsonl } else { &Format::Csv }))
                .await
        }
    }
}
