//! Prints the URL of a new server, which runs until the input ends. For tests in other languages.

fn main() -> anyhow::Result<()> {
    let server = sealwire_test_postgres::Server::start()?;
    println!("{}", server.url());
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(())
}
